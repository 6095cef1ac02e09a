<?xml version="1.0" encoding="UTF-8"?>
<!-- Without shared memory, over which Fast DDS can hold up every publisher of a process for a third of a second while
     it meets a new one. The streamer's messages are small. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>moh_udp</transport_id>
      <type>UDPv4</type>
      <!-- As in fastdds.xml, so that a cut link to another host costs no command on this one. -->
      <non_blocking_send>true</non_blocking_send>
      <sendBufferSize>212992</sendBufferSize>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="moh_streamer" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>moh_udp</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
