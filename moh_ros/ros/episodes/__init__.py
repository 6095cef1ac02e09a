"""moh_episodes: one episode after another, on hardware and in the simulator alike."""
