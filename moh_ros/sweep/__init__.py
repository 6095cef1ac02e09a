"""`moh sweep`: fixed chunk lengths and ratios side by side, in the simulator or against recorded episodes."""
