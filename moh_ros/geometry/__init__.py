"""The robot's shape: its description, kinematics and distances, on Pinocchio and Coal."""
