# Franka FR3 with the Franka Hand, under franka_ros2's franka_fr3_moveit_config. Never run on hardware.
# Franka allows 2.62 to 5.26 rad/s, 10 rad/s² and 5000 rad/s³. The lower figures here are our choice.
# It allows less velocity near the end of a range (libfranka, rate_limiting.h). These ranges end so early that a joint
# which brakes at its acceleration stays under that bound. Higher velocities or accelerations need narrower ranges.
version: 1
name: fr3
# The drivers' own topics. The merged /joint_states goes on repeating a driver that has died.
joint_states: [franka/joint_states, franka_gripper/joint_states]

cameras:
  scene: {topic: camera/scene/color/image_raw}
  wrist: {topic: camera/wrist/color/image_raw}

groups:
  arm:
    controller: fr3_arm_controller  # On the effort interface, as in franka_fr3_moveit_config.
    output: joint_trajectory
    joints:
      fr3_joint1: {min: -2.68, max: 2.68, velocity: 1.3, acceleration: 5, jerk: 500}
      fr3_joint2: {min: -1.5, max: 1.5, velocity: 1.3, acceleration: 5, jerk: 500}
      fr3_joint3: {min: -2.73, max: 2.73, velocity: 1.3, acceleration: 5, jerk: 500}
      fr3_joint4: {min: -2.87, max: -0.32, velocity: 1.3, acceleration: 5, jerk: 500}
      fr3_joint5: {min: -2.78, max: 2.78, velocity: 2.0, acceleration: 8, jerk: 800}
      fr3_joint6: {min: 0.82, max: 4.24, velocity: 2.0, acceleration: 8, jerk: 800}
      fr3_joint7: {min: -2.99, max: 2.99, velocity: 2.0, acceleration: 8, jerk: 800}
  gripper:
    # The hand lets go of an object that is wider than its goal by more than default_grasp_epsilon.outer, 5 mm as
    # shipped. Raise that to 0.08 in franka_gripper_node.yaml, and restart the node.
    controller: franka_gripper
    output: gripper_command
    topic: franka_gripper/gripper_action
    max_effort: 20  # Newtons.
    joints:
      # Half the width, in metres; the hand aborts a goal beyond the width that it found when homing.
      # It moves at its own speed, so the other limits only say how soon a goal is known.
      fr3_finger_joint1: {min: 0, max: 0.0395, velocity: 0.5, acceleration: 20, jerk: 2000}

poses:
  home: {fr3_joint1: 0, fr3_joint2: -0.785, fr3_joint3: 0, fr3_joint4: -2.356, fr3_joint5: 0, fr3_joint6: 1.571,
         fr3_joint7: 0.785}

timeouts: {joint_states: 0.3}  # The hand reports at 15 Hz.

tool: fr3_hand_tcp
obstacles:
  table: {plane: [0, 0, 1], frame: fr3_link0}  # The arm is bolted straight onto it.
