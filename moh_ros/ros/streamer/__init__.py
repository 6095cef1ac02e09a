"""moh_streamer, and what stands between the executor and the controllers."""
