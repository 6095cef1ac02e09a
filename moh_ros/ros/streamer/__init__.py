"""moh_streamer, and what stands between the chunk follower and the controllers."""
