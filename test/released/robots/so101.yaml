base: so101
name: lab
cameras:
  front: {topic: usb_cam/image_raw}
  wrist: null
masked_cameras: [wrist]
groups:
  arm:
    controller: my_arm_controller
    joints:
      shoulder_lift: {sign: -1, offset: 90}
  gripper: {output: forward_position}
poses:
  rest: {shoulder_lift: -1.7, elbow_flex: 1.5, wrist_roll: -2.78}
