project(interbotix_xs_msgs C CXX)
generate_interfaces()
