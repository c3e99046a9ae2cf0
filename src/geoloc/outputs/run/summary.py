"""The closing summary of a run."""

import re
from collections import Counter

from geoloc.results import Fix, NoFix, Result

_MEASURED_RADIUS = re.compile(r"(?<=radius) of \d+ m")
"""The part of a reason that differs between refusals with the same cause."""


class RunSummary:
    """Counts results by their source or status, and refusals by their reason. `photo_count` is 0 for a video."""

    def __init__(self, photo_count: int, is_track: bool) -> None:
        self._photo_count, self._is_track = photo_count, is_track
        self._counts: Counter[str] = Counter()
        self._reasons: Counter[str] = Counter()

    @property
    def result_count(self) -> int:
        return self._counts.total()

    def add_result(self, result: Result) -> None:
        self._counts[result.source if isinstance(result, Fix) else result.status] += 1
        if isinstance(result, NoFix):
            self._reasons[_MEASURED_RADIUS.sub("", result.reason)] += 1

    def format_lines(self) -> list[str]:
        """Return a line of counts, then a line for each reason. A single photo, whose row says it all, has none."""
        counts = self._counts
        if not counts or (self._photo_count == 1 and not self._is_track):
            return []
        sources = [f"{counts['map']} from the map"]
        sources += [f"{counts['ties']} from ties"] if self._photo_count else []
        if self._is_track:
            totals = f"{self.result_count} frames written: {', '.join(sources)}, {counts['motion']} from motion"
        else:
            totals = f"{counts['map'] + counts['ties']} located ({', '.join(sources)})"
        totals += f", {counts['no_fix']} refused, {counts['error']} unreadable"
        if self.result_count < self._photo_count:
            totals += f", {self._photo_count - self.result_count} not processed"
        return [totals, *(f"  {count} refused: {reason}" for reason, count in self._reasons.most_common())]
