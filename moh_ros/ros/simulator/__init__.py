"""moh_sim: the simulator behind the topics of a ros2_control arm."""
