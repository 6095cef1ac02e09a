"""Decides when the next inference starts."""

from collections import deque
from math import ceil

from moh_ros.control.timeline import Timeline


class InferenceScheduler:
    """Starts early by the measured latency where that hides all of it, and otherwise observes at rest."""

    def __init__(self, period: float) -> None:
        self._period = period
        self._latencies: deque[float] = deque(maxlen=12)
        self._early = False
        self.latency = 0.0
        self.advice = ""

    def record(self, latency: float) -> None:
        """Keep the second longest of the recent latencies: it covers jitter, and ignores one slow warm-up."""
        self._latencies.append(latency)
        self.latency = sorted(self._latencies)[-2:][0]

    def plan(self, timeline: Timeline, agreed: int, rate_hz: float, speed: float) -> None:
        # A chunk loses one latency to steps that ran meanwhile, and needs another to cover the next inference.
        needed = ceil(2 * self.latency * rate_hz * speed - 1e-6)
        self._early = agreed >= needed and timeline.remaining / speed >= self.latency - 1e-6
        self.advice = ""
        if agreed < needed:
            self.advice = (
                f"stop-and-go: {agreed} agreed steps cannot hide {self.latency * 1e3:.0f} ms of latency; raise "
                f"consensus.min_steps to {needed}, lower speed to {speed * agreed / needed:.2f}, or infer faster"
            )

    def is_early_start(self, timeline: Timeline, speed: float) -> bool:
        """Whether a chunk asked for now would come just before the arm begins to brake for the last agreed step."""
        return self._early and (timeline.remaining - timeline.braking_time) / speed <= self.latency + 1.5 * self._period
