base: aloha
name: lab
cameras:
  cam_low: {topic: cam_low/image_raw}
groups:
  left_gripper:
    joints:
      left_left_finger: {velocity: 0.1}
poses:
  home: {left_left_finger: 0.03, right_waist: 0.1}
training: {rate_hz: 50}
