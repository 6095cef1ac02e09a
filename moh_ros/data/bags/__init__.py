"""rosbag2 folders, without ROS."""
