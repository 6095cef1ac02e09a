# ALOHA with each follower under interbotix_xsarm_ros_control. Raise its update_rate from the maker's 10 Hz to 100.
# The fingers' positions must come from the driver's own joint_states: ros2_control reports them as NaN.
base: aloha
name: aloha_ros2_control
groups:
  left_arm: {controller: follower_left/arm_controller, output: joint_trajectory}
  left_gripper:
    controller: follower_left/gripper_controller
    output: joint_trajectory
    joints:
      left_gripper: null
      # One finger, in metres, from shut to open as in ALOHA's constants.py. Models see 0 to 1.
      left_left_finger: &finger {min: 0.044, max: 0.057, velocity: 0.15, acceleration: 3, jerk: 300,
                                 model_name: left_gripper, scale: 71.942, offset: -3.1655,
                                 leader: &grip {name: left_gripper, scale: 0.015706, offset: 0.044867}}
  right_arm: {controller: follower_right/arm_controller, output: joint_trajectory}
  right_gripper:
    controller: follower_right/gripper_controller
    output: joint_trajectory
    joints:
      right_gripper: null
      right_left_finger: {<<: *finger, model_name: right_gripper, leader: {<<: *grip, name: right_gripper}}
description:
  - {topic: follower_left/robot_description, prefix: left_, xyz: [-0.469, 0, 0.02], fixed: {left_gripper: 0}}
  - {topic: follower_right/robot_description, prefix: right_, xyz: [0.469, 0, 0.02], rpy: [0, 0, 3.14159265],
     fixed: {right_gripper: 0}}
