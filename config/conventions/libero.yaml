# LIBERO: a Panda under robosuite 1.4's OSC_POSE controller. Its tool is 0.0965 m along z of panda_hand.
rate_hz: 20
state: [x, y, z, rx, ry, rz, left_finger, right_finger]
actions: [x, y, z, rx, ry, rz, gripper]

# An action of 1 sets a goal 0.05 m or 0.5 rad away, and the arm covers 0.23 and 0.2 of that before the next one.
deltas: step
position_scale: 0.0115
rotation_scale: 0.1
limit: 1

origin: [-0.56, 0, 0.912]  # As in robosuite's Lift. It differs from scene to scene: see docs/cartesian.md.
centre: {rx: 3.1416}  # A hand that points down has angles on both sides of π.
grippers:
  left_finger: {shut: 0, open: 0.04}
  right_finger: {shut: 0, open: -0.04}
  gripper: {shut: 1, open: -1, binary: true}

# robosuite renders upside down, and LIBERO's pictures are those turned by 180°: upright, with left and right swapped.
mirrored: true
