# For tests only: the types we use from packages that have no wheel, with the fields of Jazzy's and Interbotix's.
# And our own moh_interfaces, whose CMakeLists.txt needs more of ROS than the wheels have.
# Nothing is installed. test/conftest.py imports them from the build folder.
cmake_minimum_required(VERSION 3.20)
project(test_interfaces C CXX)

set(CMAKE_PREFIX_PATH "$ENV{AMENT_PREFIX_PATH}")
set(Python3_EXECUTABLE "${CMAKE_PREFIX_PATH}/bin/python")
set(CMAKE_BUILD_TYPE None)
set(BUILD_TESTING OFF)
# ROS opens a type support by its bare name, which works outside LD_LIBRARY_PATH only if it is already loaded.
add_link_options(LINKER:--no-as-needed)

# Builds this folder's definitions for Python. Takes the packages that they refer to.
function(generate_interfaces)
  foreach(package ament_cmake rosidl_cmake rosidl_generator_type_description rosidl_generator_py action_msgs ${ARGN})
    find_package(${package} REQUIRED)
  endforeach()
  # The wheels name include folders of the machine that built them.
  get_directory_property(targets IMPORTED_TARGETS)
  list(FILTER targets INCLUDE REGEX "__rosidl_generator_py$")
  set_property(TARGET ${targets} PROPERTY INTERFACE_INCLUDE_DIRECTORIES "")

  # Python needs no C++ type support.
  list(FILTER AMENT_EXTENSIONS_rosidl_generate_idl_interfaces EXCLUDE REGEX "_cpp:")
  file(GLOB definitions RELATIVE "${PROJECT_SOURCE_DIR}" msg/* srv/* action/*)
  rosidl_generate_interfaces(${PROJECT_NAME} ${definitions} DEPENDENCIES ${ARGN} SKIP_INSTALL)
  target_link_libraries(${PROJECT_NAME}_s__rosidl_typesupport_c PRIVATE
    ${PROJECT_NAME}__rosidl_typesupport_fastrtps_c ${PROJECT_NAME}__rosidl_typesupport_introspection_c)
endfunction()

add_subdirectory(control_msgs)
add_subdirectory(controller_manager_msgs)
add_subdirectory(interbotix_xs_msgs)
add_subdirectory(tf2_msgs)
add_subdirectory(moh_interfaces)
