# The UR5e from ROS 2 Lyrical on, where the standard trajectory controller follows the speed slider.
base: ur5e
name: ur5e_lyrical
groups:
  arm: {controller: joint_trajectory_controller}
