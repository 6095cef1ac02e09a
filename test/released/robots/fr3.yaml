base: fr3
name: lab
groups:
  arm:
    joints:
      fr3_joint1: {min: -1, velocity: 0.8}
  gripper: {max_effort: 15}
poses:
  home: {fr3_joint2: -1.7, fr3_joint6: 0.6}
safety: {following_error: 0.1}
