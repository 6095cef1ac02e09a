"""moh_policy, with its subscriptions and its telemetry."""
