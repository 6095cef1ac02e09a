"""Keeps the streamer's ticks on a grid of control periods, and measures how punctual they are."""

from collections import deque

CROWDED = 0.3  # The share of a period within which two commands would reach the same cycle of a controller.


class Cadence:
    """A late timer drops the periods that it missed under one rclpy executor, and fires for each under another.

    Times are nanoseconds on the timer's own clock.
    """

    def __init__(self, period: float) -> None:
        self.period_ns = round(period * 1e9)
        self.tick_ns = 0  # When the latest tick was due.
        self.missed = 0  # Periods that had no tick of their own.
        self._fired_ns: int | None = None
        self._errors: deque[int] = deque(maxlen=500)

    def restart(self) -> None:
        """The timer has been given another phase."""
        self._fired_ns = None

    def advance(self, now_ns: int) -> int:
        """The periods since the last tick, when the timer fires at `now_ns`; 0 if this is to be no tick."""
        if self._fired_ns is None or now_ns < self._fired_ns:
            self.tick_ns = self._fired_ns = now_ns
            return 1
        interval = now_ns - self._fired_ns
        periods = int((now_ns - self.tick_ns) / self.period_ns + 0.5)
        if not periods or interval < CROWDED * self.period_ns:
            return 0
        self._errors.append(abs(interval - self.period_ns))
        self._fired_ns, self.tick_ns = now_ns, self.tick_ns + periods * self.period_ns
        self.missed += periods - 1
        return periods

    @property
    def jitter(self) -> float:
        """The 99th percentile of the recent intervals' errors, in seconds."""
        return sorted(self._errors)[len(self._errors) * 99 // 100] / 1e9 if self._errors else 0.0
