base: sim
name: slow
groups:
  arm:
    joints:
      joint1: {velocity: 1}
timeouts: {policy: 5}
