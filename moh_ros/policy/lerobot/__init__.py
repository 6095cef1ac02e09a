"""LeRobot's own policies, such as ACT, Diffusion and SmolVLA, as baselines."""
