"""Keeps the streamer's ticks in step with the clock, and measures how punctual they are."""

from collections import deque

CATCH_UP = 0.02  # Seconds of late ticks that are made up for. More of them at once would be a leap.


class Cadence:
    """A late timer drops the periods that it missed under one rclpy executor, and fires for each under another."""

    def __init__(self, period: float) -> None:
        self._period, self._debt = period, max(CATCH_UP, period)
        self._due: float | None = None
        self._previous = 0.0
        self._errors: deque[float] = deque(maxlen=500)
        self.lost = 0.0  # Seconds by which the commands have fallen behind the clock for good.

    def ticks_due(self, now: float) -> int:
        """How many ticks to run when the timer fires at `now`, on its own clock."""
        if self._due is None or now < self._previous:
            self._due = now
        elif now <= self._due - self._period:
            return 0
        else:
            self._errors.append(abs(now - self._previous - self._period))
        if (excess := now - self._due - self._debt) > 0:
            self.lost += excess
            self._due += excess
        count = 1 + int((now - self._due) / self._period)
        self._due += count * self._period
        self._previous = now
        return count

    @property
    def jitter(self) -> float:
        """The 99th percentile of the recent intervals' errors, in seconds."""
        return sorted(self._errors)[len(self._errors) * 99 // 100] if self._errors else 0.0
