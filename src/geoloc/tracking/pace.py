"""Distinguishes a live source from a recording, by whether its frames arrive at the rate of their timestamps."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

WINDOW_FRAMES, MIN_INTERVALS = 30, 2
"""One second of video averages out a network's bursts."""
TOLERANCE_FRACTION = 0.15


class RealTimeDetector:
    """Compares the frames' timestamps with the wall clock over a sliding window."""

    def __init__(self) -> None:
        self._calls: deque[tuple[float, float, float]] = deque(maxlen=WINDOW_FRAMES)
        self._busy_s = 0.0

    @contextmanager
    def time_call(self, time_s: float) -> Iterator[bool]:
        """Time the processing of the frame at `time_s`, and yield whether the source is live."""
        started_s = monotonic()
        self._calls.append((time_s, started_s, started_s - self._busy_s))
        stated_s, wall_s, idle_s = (last - first for first, last in zip(self._calls[0], self._calls[-1], strict=True))
        # A caller that sleeps for a frame's time between calls excludes the processing time from its clock.
        is_real_time = min(abs(stated_s - wall_s), abs(stated_s - idle_s)) < TOLERANCE_FRACTION * stated_s
        try:
            yield is_real_time and len(self._calls) > MIN_INTERVALS
        finally:
            self._busy_s += monotonic() - started_s
