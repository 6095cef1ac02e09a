base: sim_trajectory
name: slow
control_rate_hz: 50
safety: {home_speed: 0.25}
