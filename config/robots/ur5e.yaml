# Universal Robots UR5e, under ur_robot_driver up to Kilted, without a gripper. Never run on hardware.
# Ranges are those of Universal_Robots_ROS2_Description (config/ur5e/joint_limits.yaml), which allows 3.14 rad/s.
# The maker publishes no acceleration or jerk. Those here, and the lower velocities, are our choice.
version: 1
name: ur5e

cameras:
  scene: {topic: camera/scene/color/image_raw}
  wrist: {topic: camera/wrist/color/image_raw}

groups:
  arm:
    controller: scaled_joint_trajectory_controller  # Active only while the robot's External Control program runs.
    output: joint_trajectory
    joints:
      shoulder_pan_joint: {min: -6.283, max: 6.283, velocity: 1.0, acceleration: 4, jerk: 200}
      shoulder_lift_joint: {min: -6.283, max: 6.283, velocity: 1.0, acceleration: 4, jerk: 200}
      elbow_joint: {min: -3.141, max: 3.141, velocity: 1.0, acceleration: 4, jerk: 200}
      wrist_1_joint: {min: -6.283, max: 6.283, velocity: 1.5, acceleration: 6, jerk: 300}
      wrist_2_joint: {min: -6.283, max: 6.283, velocity: 1.5, acceleration: 6, jerk: 300}
      wrist_3_joint: {min: -6.283, max: 6.283, velocity: 1.5, acceleration: 6, jerk: 300}

poses:
  home: {shoulder_pan_joint: 0, shoulder_lift_joint: -1.571, elbow_joint: 1.571, wrist_1_joint: -1.571,
         wrist_2_joint: -1.571, wrist_3_joint: 0}

tool: tool0
obstacles:
  table: {plane: [0, 0, 1], frame: base_link}  # The arm is bolted straight onto it.
