"""moh_recorder, and its folder of bags."""
