project(moh_interfaces C CXX)
generate_interfaces()
