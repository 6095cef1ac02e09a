<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS's default shared-memory segment (512 kB) is smaller than one VGA frame, so frames get lost.
     The segment belongs to the sender: give this file to the camera drivers too. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>moh_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>67108864</segment_size>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>moh_udp</transport_id>
      <type>UDPv4</type>
      <!-- Or else a cut link fills the socket, and stalls the publisher for its readers on this host too. -->
      <non_blocking_send>true</non_blocking_send>
      <!-- Linux doubles this. At its default, the packets that wait for a lost host would crowd all others out. -->
      <sendBufferSize>212992</sendBufferSize>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="moh" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>moh_shared_memory</transport_id>
        <transport_id>moh_udp</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
