"""From launch arguments to running processes."""
