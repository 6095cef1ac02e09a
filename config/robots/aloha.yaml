# ALOHA: two ViperX 300 followers, under aloha_bringup.launch.py of Interbotix/aloha. Never run on hardware.
# Ranges are those of interbotix_ros_manipulators (aloha_vx300s.urdf.xacro), which allows 3.14 rad/s.
# The maker publishes no acceleration or jerk. Those here, and the lower velocities, are our choice.
# Put both grippers in the current_based_position mode, as ALOHA's own scripts do: it limits the squeeze.
version: 1
name: aloha
joint_states: [follower_left/joint_states, follower_right/joint_states]
leader: {joint_states: [leader_left/joint_states, leader_right/joint_states], converge: true}
# All drivers say "waist".
joint_prefixes: {follower_left: left_, follower_right: right_, leader_left: left_, leader_right: right_}

cameras:  # Older RealSense drivers name a D405's topic image_rect_raw.
  cam_high: {topic: cam_high/camera/color/image_raw}
  cam_left_wrist: {topic: cam_left_wrist/camera/color/image_raw}
  cam_right_wrist: {topic: cam_right_wrist/camera/color/image_raw}

groups:
  left_arm:
    controller: follower_left
    output: interbotix_group
    joints:
      left_waist: &waist {min: -3.141, max: 3.141, velocity: 2, acceleration: 10, jerk: 1000}
      left_shoulder: &shoulder {min: -1.85, max: 1.256, velocity: 2, acceleration: 10, jerk: 1000}
      left_elbow: &elbow {min: -1.762, max: 1.605, velocity: 2, acceleration: 10, jerk: 1000}
      left_forearm_roll: &forearm_roll {min: -3.141, max: 3.141, velocity: 2, acceleration: 10, jerk: 1000}
      left_wrist_angle: &wrist_angle {min: -1.867, max: 2.234, velocity: 2, acceleration: 10, jerk: 1000}
      left_wrist_rotate: &wrist_rotate {min: -3.141, max: 3.141, velocity: 2, acceleration: 10, jerk: 1000}
  left_gripper:
    controller: follower_left
    output: interbotix_single
    gripper: true
    joints:
      # The servo's angle, from shut to open as in ALOHA's constants.py. Models see 0 to 1.
      # A leader's goes from -0.0552 to 0.8298.
      left_gripper: &gripper {min: 0.6197, max: 1.6214, velocity: 4, acceleration: 60, jerk: 6000, type: revolute,
                              scale: 0.9983, offset: -0.61865, leader: {scale: 1.13186, offset: 0.68218}}
  right_arm:
    controller: follower_right
    output: interbotix_group
    joints:
      right_waist: *waist
      right_shoulder: *shoulder
      right_elbow: *elbow
      right_forearm_roll: *forearm_roll
      right_wrist_angle: *wrist_angle
      right_wrist_rotate: *wrist_rotate
  right_gripper:
    controller: follower_right
    output: interbotix_single
    gripper: true
    joints:
      right_gripper: *gripper

poses:
  home:
    left_waist: 0
    left_shoulder: -0.96
    left_elbow: 1.16
    left_forearm_roll: 0
    left_wrist_angle: -0.3
    left_wrist_rotate: 0
    right_waist: 0
    right_shoulder: -0.96
    right_elbow: 1.16
    right_forearm_roll: 0
    right_wrist_angle: -0.3
    right_wrist_rotate: 0

training: {rate_hz: 50}
safety: {following_error: 0.3}

# The arms face each other, 2 cm above the table, as in MuJoCo Menagerie's ALOHA 2. Measure yours.
description:  # The fingers, which no group lists, count as open.
  - {topic: follower_left/robot_description, prefix: left_, xyz: [-0.469, 0, 0.02], fixed: {left_left_finger: 0.057}}
  - {topic: follower_right/robot_description, prefix: right_, xyz: [0.469, 0, 0.02], rpy: [0, 0, 3.14159265],
     fixed: {right_left_finger: 0.057}}
tool: [left_follower_left/ee_gripper_link, right_follower_right/ee_gripper_link]
obstacles:
  table: {plane: [0, 0, 1]}
