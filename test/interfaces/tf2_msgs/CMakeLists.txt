project(tf2_msgs C CXX)
generate_interfaces(geometry_msgs)
