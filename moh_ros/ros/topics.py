"""The names that are there for people and bags. Those between the policy and the streamer are in `protocol`."""

DISAGREEMENT = "moh/disagreement"  # std_msgs/Float64MultiArray, (H,). The first label is "step " and the chunk's token.
THRESHOLD = "moh/threshold"  # std_msgs/Float64.
GATE_WEIGHTS = "moh/gate_weights"  # std_msgs/Float64MultiArray, (H, horizons), labelled likewise.
INFERENCE = "moh/inference"  # diagnostic_msgs/DiagnosticArray with the chunk's header: steps, threshold, times, stamps.

OUTCOME = "moh/outcome"  # std_msgs/String, at the end of an episode: success, failure or not judged.
PUSH = "moh_sim/push"  # std_msgs/Float64MultiArray: offsets that the simulated arm adds to its commands.
SIM_RESET, SIM_SUCCEEDED, SIM_FILM = "moh_sim/reset", "moh_sim/succeeded", "moh_sim/end_film"  # std_srvs/Trigger.
RECORD_START, RECORD_STOP, RECORD_DISCARD = "moh/record/start", "moh/record/stop", "moh/record/discard"
