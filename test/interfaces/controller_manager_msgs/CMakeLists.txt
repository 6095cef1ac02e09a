project(controller_manager_msgs C CXX)
generate_interfaces(lifecycle_msgs std_msgs)
