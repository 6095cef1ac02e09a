# The SO-101 with one controller for all six joints: follower.launch.py of legalaspro/so101-ros-physical-ai, with
# arm_controller:=trajectory_controller.
base: so101
name: so101_one_controller
groups:
  arm:
    controller: follower/trajectory_controller
    joints:
      gripper: {min: -0.174, max: 1.745, velocity: 4, acceleration: 30, jerk: 2000, scale: 52.087, offset: 9.091,
                gripper: true}
  gripper: null
