# The simulated arm, with the limits that Franka publishes for the Panda.
version: 1
name: sim
simulated: true
control_rate_hz: 100
joint_states: [joint_states]

cameras:
  scene: {topic: camera/scene/image_raw}
  wrist: {topic: camera/wrist/image_raw}

groups:
  arm:
    controller: arm_controller
    output: forward_position
    joints:
      joint1: {min: -2.8973, max: 2.8973, velocity: 2.175, acceleration: 15, jerk: 7500}
      joint2: {min: -1.7628, max: 1.7628, velocity: 2.175, acceleration: 7.5, jerk: 3750}
      joint3: {min: -2.8973, max: 2.8973, velocity: 2.175, acceleration: 10, jerk: 5000}
      joint4: {min: -3.0718, max: -0.0698, velocity: 2.175, acceleration: 12.5, jerk: 6250}
      joint5: {min: -2.8973, max: 2.8973, velocity: 2.61, acceleration: 15, jerk: 7500}
      joint6: {min: -0.0175, max: 3.7525, velocity: 2.61, acceleration: 20, jerk: 10000}
      joint7: {min: -2.8973, max: 2.8973, velocity: 2.61, acceleration: 20, jerk: 10000}
  gripper:
    controller: gripper_controller
    output: forward_position
    gripper: true
    joints:
      gripper: {min: 0, max: 0.04, velocity: 0.4, acceleration: 20, jerk: 5000}  # One finger's opening, in metres.

poses:
  home: {joint1: 0, joint2: -0.53, joint3: 0, joint4: -2.21, joint5: 0, joint6: 2.15, joint7: 0.785, gripper: 0.04}

description: package://moh_ros/config/robots/sim.urdf
tool: {frame: hand, xyz: [0, 0, 0.1034]}  # Between the fingertips.
obstacles:
  table: {box: [0.84, 1.4, 0.04], xyz: [0.55, 0, -0.02]}
  floor: {plane: [0, 0, 1], xyz: [0, 0, -0.75]}

training: {rate_hz: 20, state_velocities: false}

safety: {home_speed: 0.5}
