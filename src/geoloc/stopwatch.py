"""Measurement of wall time by stage."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter


class Stopwatch:
    """Accumulates wall time by stage name in `stage_ms`."""

    def __init__(self) -> None:
        self.stage_ms: dict[str, float] = defaultdict(float)
        self._start_s = perf_counter()

    @property
    def elapsed_ms(self) -> float:
        return 1000 * (perf_counter() - self._start_s)

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        """Add the duration of the block to the total of `stage`."""
        start_ms = self.elapsed_ms
        try:
            yield
        finally:
            self.stage_ms[stage] += self.elapsed_ms - start_ms
