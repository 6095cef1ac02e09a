"""moh_policy, its inputs, and the check of a model against a robot."""
