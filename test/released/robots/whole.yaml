# Every key that a robot file could have.
version: 1
name: bench
simulated: false
control_rate_hz: 250
joint_states: [left/joint_states, /hand/joint_states]
joint_prefixes: {left: left_}
cameras:
  top: {topic: top/image_raw/compressed, compressed: true, crop: {x: 80, y: 0, width: 480, height: 480}, rotate: 180}
  wrist: {topic: /wrist/image_raw}
masked_cameras: [right_wrist]
groups:
  arm:
    controller: left/arm_controller
    output: joint_trajectory
    check_controller: false
    joints:
      left_pan: &turning {min: -3, max: 3, velocity: 2, acceleration: 10, jerk: 1e3}
      left_lift: {<<: *turning, model_name: lift, sign: -1, scale: 57.29578, offset: 90}
  rail:
    controller: rail_controller
    output: forward_position
    topic: rail/positions
    joints:
      1: {min: 0, max: 2.5, velocity: 0.5, acceleration: 2, jerk: 100}
  hand:
    controller: hand
    output: gripper_command
    max_effort: 20
    joints:
      finger: {min: 0, max: 0.04, velocity: 0.1, acceleration: 2, jerk: 200}
  tool:
    controller: tool
    output: parallel_gripper_command
    gripper: true
    joints:
      jaw: {min: 0, max: 0.8, velocity: 1, acceleration: 10, jerk: 500}
poses:
  home: {left_pan: 0.5, left_lift: -1, finger: 0.04}
  parked: {left_lift: 2}
training: {rate_hz: 25, state_velocities: true}
timeouts: {camera: 0.3, joint_states: 0.1, observation: 0.8, policy: 3, following: 0.4, progress: 20}
safety: {following_error: 0.15, max_step: 0.5, range_tolerance: 0.1, home_speed: 0.3}
