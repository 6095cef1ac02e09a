# SO-101 follower arm, under follower_split.launch.py of legalaspro/so101-ros-physical-ai. Never run on hardware.
# Ranges are those of its URDF, which is TheRobotStudio's so101_new_calib.urdf, rounded inward.
# That file gives 10 rad/s for every joint, and no acceleration or jerk. The figures here are our choice.
# Models see what LeRobot records with use_degrees: degrees, and a gripper from 0 to 100.
version: 1
name: so101
joint_states: [follower/joint_states]
leader: {joint_states: [leader/joint_states], converge: true}  # It has the follower's names and units.

cameras:
  front: {topic: static_camera/image_raw}
  wrist: {topic: follower/image_raw}

groups:
  arm:
    controller: follower/arm_trajectory_controller
    output: joint_trajectory
    joints:
      shoulder_pan: {min: -1.919, max: 1.919, velocity: 2.5, acceleration: 15, jerk: 1000, scale: 57.29578}
      shoulder_lift: {min: -1.745, max: 1.745, velocity: 2.5, acceleration: 15, jerk: 1000, scale: 57.29578}
      elbow_flex: {min: -1.69, max: 1.69, velocity: 2.5, acceleration: 15, jerk: 1000, scale: 57.29578}
      wrist_flex: {min: -1.658, max: 1.658, velocity: 2.5, acceleration: 15, jerk: 1000, scale: 57.29578}
      wrist_roll: {min: -2.743, max: 2.841, velocity: 2.5, acceleration: 15, jerk: 1000, scale: 57.29578}
  gripper:
    controller: follower/gripper_controller
    output: parallel_gripper_command
    gripper: true
    joints:
      gripper: {min: -0.174, max: 1.745, velocity: 4, acceleration: 30, jerk: 2000, scale: 52.087, offset: 9.091}

poses:
  home: {shoulder_pan: 0, shoulder_lift: 0, elbow_flex: 0, wrist_flex: 0, wrist_roll: 0}

safety: {following_error: 0.4}  # Hobby servos trail their commands.

description: {topic: follower/robot_description}
tool: gripper_frame_link
obstacles:
  table: {plane: [0, 0, 1], xyz: [0, 0, -0.0024], frame: base_link}  # The underside of the base, which is clamped to it.
