"""Publishes what plots and bags show about an inference. The token of its chunk ties the messages together."""

import math
from collections.abc import Mapping

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.node import Node
from std_msgs.msg import Float64, Float64MultiArray, Header, MultiArrayDimension

from moh_ros import protocol
from moh_ros.policy.runner import InferenceResult
from moh_ros.ros.node import key_values


class TelemetryPublisher:
    def __init__(self, node: Node) -> None:
        self._disagreement = node.create_publisher(Float64MultiArray, protocol.DISAGREEMENT, 10)
        self._scores = node.create_publisher(Float64MultiArray, protocol.SCORES, 10)
        self._threshold = node.create_publisher(Float64, protocol.THRESHOLD, 10)
        self._gate_weights = node.create_publisher(Float64MultiArray, protocol.GATE_WEIGHTS, 10)
        self._inference = node.create_publisher(DiagnosticArray, protocol.INFERENCE, 10)

    def publish(self, header: Header, result: InferenceResult, values: Mapping[str, object]) -> None:
        """Takes the chunk's header, and more values for `moh/inference`.

        Float64 has no room for the chunk's token, so `moh/inference` repeats the threshold, at full precision.
        """
        step = f"step {header.frame_id}"
        self._disagreement.publish(_multi_array(result.chunk.disagreement, step))
        self._scores.publish(_multi_array(result.scores, step))
        self._threshold.publish(Float64(data=result.threshold))
        self._gate_weights.publish(_multi_array(result.chunk.gate_weights, step, "horizon"))
        status = DiagnosticStatus(name="inference", values=key_values({**values, "threshold": str(result.threshold)}))
        self._inference.publish(DiagnosticArray(header=header, status=[status]))


def _multi_array(values: np.ndarray, *labels: str) -> Float64MultiArray:
    message = Float64MultiArray(data=values.ravel().tolist())
    message.layout.dim = [
        MultiArrayDimension(label=label, size=values.shape[axis], stride=math.prod(values.shape[axis:]))
        for axis, label in enumerate(labels)
    ]
    return message
