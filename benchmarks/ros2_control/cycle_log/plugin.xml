<library path="moh_cycle_log">
  <class name="moh/CycleLog" type="moh::CycleLog" base_class_type="hardware_interface::SystemInterface"/>
</library>
