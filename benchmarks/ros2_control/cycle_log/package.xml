<?xml version="1.0"?>
<package format="3">
  <name>moh_cycle_log</name>
  <version>0.1.0</version>
  <description>A ros2_control hardware plugin that logs the command of every cycle, for the trials of moh_ros.</description>
  <maintainer email="moh_ros@example.org">The moh_ros project</maintainer>
  <license>Apache-2.0</license>
  <buildtool_depend>ament_cmake</buildtool_depend>
  <depend>hardware_interface</depend>
  <depend>pluginlib</depend>
  <exec_depend>ros2_control</exec_depend>
  <exec_depend>ros2_controllers</exec_depend>
  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
