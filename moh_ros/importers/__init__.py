"""Reads the checkpoints of the MoH authors, openpi and LeRobot."""
