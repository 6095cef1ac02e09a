"""`moh trials`: conditions in a blind order, each trial with its bag and its label."""
