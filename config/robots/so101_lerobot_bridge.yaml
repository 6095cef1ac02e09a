# The SO-101 under nimiCurtis/so101_ros2, whose ros2_control hardware is a bridge to LeRobot's own driver.
base: so101
name: so101_lerobot_bridge
cameras:
  front: {topic: static_camera/cam_side/color/image_raw}
  wrist: {topic: follower/cam_front/image_raw}
groups:
  arm: {controller: follower/arm_controller}
  gripper:
    output: gripper_command
    joints:
      gripper: {min: 0, max: 3.141, scale: 31.831, offset: 0}  # The bridge gives LeRobot's 0 to 100 as 0 to π.
description: {topic: follower/robot_description, fixed: {gripper: 0}}  # That 0 to π is not the jaw's angle.
