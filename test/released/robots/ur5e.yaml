base: ur5e
name: lab
cameras:
  scene: {topic: /overhead/color/image_raw, rotate: 180}
  wrist: {topic: /hand/color/image_raw/compressed, compressed: true}
groups:
  gripper:
    controller: robotiq_gripper_controller
    output: gripper_command
    joints:
      knuckle: {min: 0, max: 0.79, velocity: 1, acceleration: 10, jerk: 500}
