cmake_minimum_required(VERSION 3.16)
project(moh_cycle_log CXX)

find_package(ament_cmake REQUIRED)
find_package(hardware_interface REQUIRED)
find_package(pluginlib REQUIRED)

add_library(moh_cycle_log SHARED cycle_log.cpp)
target_link_libraries(moh_cycle_log hardware_interface::hardware_interface pluginlib::pluginlib)
pluginlib_export_plugin_description_file(hardware_interface plugin.xml)
install(TARGETS moh_cycle_log LIBRARY DESTINATION lib)
ament_package()
