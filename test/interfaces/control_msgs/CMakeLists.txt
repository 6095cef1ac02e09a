project(control_msgs C CXX)
generate_interfaces(sensor_msgs trajectory_msgs)
