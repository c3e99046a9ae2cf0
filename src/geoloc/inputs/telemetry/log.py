"""Telemetry for a whole flight, looked up by file name or by time."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields

from geoloc.frame import Telemetry
from geoloc.inputs.photos.names import assign_names, make_name_key
from geoloc.inputs.table import get_base_name

FIELD_NAMES = tuple(item.name for item in fields(Telemetry))
MAX_LISTED_ITEMS = 5  # Examples in a message.


@dataclass(frozen=True)
class LogRow:
    """The telemetry of one file or one instant."""

    telemetry: Telemetry
    file: str | None = None
    time_s: float | None = None


@dataclass(frozen=True)
class Timeline:
    """The events and clock that synchronise a flight log with the camera's files, in log time."""

    recordings_s: Sequence[tuple[float, float]] = ()
    """The start and end of each video recording."""
    photos_s: Sequence[float] = ()
    origins_s: Sequence[float] = ()
    """The log's clock at log time 0, as a POSIX timestamp. There are two if the day and month are ambiguous."""
    is_utc: bool = False


class TelemetryLog:
    """The telemetry rows of a flight, indexed by file name and by time."""

    def __init__(
        self,
        rows: Sequence[LogRow] = (),
        source: str = "the telemetry",
        bridge_gaps: bool = True,
        is_user_table: bool = False,
        timeline: Timeline | None = None,
    ) -> None:
        """Index `rows`, naming them as `source` in messages.

        With `bridge_gaps`, a blank value is interpolated from its neighbours in time; otherwise it is unknown.
        """
        self.rows, self.source = rows, source
        self.is_user_table = is_user_table
        """True for a user's table, which overrides the options. The options override a drone's log."""
        self.timeline = timeline
        """`None` if the times are already relative to the first frame."""
        self._by_name: dict[str, list[LogRow]] = defaultdict(list)
        for row in rows:
            if row.file:
                self._by_name[make_name_key(row.file)].append(row)
        timed_rows = sorted((row for row in rows if row.time_s is not None), key=_get_time_s)
        self.span_s = (_get_time_s(timed_rows[0]), _get_time_s(timed_rows[-1])) if timed_rows else None
        self._series = {
            name: [row for row in timed_rows if getattr(row.telemetry, name) is not None] if bridge_gaps else timed_rows
            for name in FIELD_NAMES
        }

    def get_by_file(self, name: str) -> Telemetry:
        """Return the telemetry of the file `name`, which may include directories. It is empty if no row matches."""
        return row.telemetry if (row := self.match_rows([name])[name]) else Telemetry()

    def interpolate_at(self, time_s: float) -> Telemetry:
        """Return the telemetry interpolated at `time_s`, clamped to the first and last rows."""
        values = {name: _interpolate_field(rows, name, time_s) for name, rows in self._series.items() if rows}
        return Telemetry.from_record(**values)

    def match_rows(self, names: Sequence[str]) -> dict[str, LogRow | None]:
        """Return the row of each of `names`, matched jointly so that equal base names are not confused."""
        return {name: rows[0] if rows else None for name, rows in self._assign_rows(names)[0].items()}

    def describe_mismatches(self, names: Iterable[str]) -> list[str]:
        """Return one message for each kind of mismatch between the rows and the frames `names`."""
        matches, ambiguous_names = self._assign_rows(list(names))
        used = {row.file for rows in matches.values() for row in rows} | set(ambiguous_names)
        problems = {
            "frames with no row": [get_base_name(name) for name, rows in matches.items() if not rows],
            "frames with rows that disagree, of which the first is used": [
                get_base_name(name)
                for name, rows in matches.items()
                if len({(row.telemetry, row.time_s) for row in rows}) > 1
            ],
            "rows that name no frame": [row.file for row in self.rows if row.file and row.file not in used],
            "unused rows that match several photos; add the directory to the name": ambiguous_names,
        }
        return [
            f"{self.source}: {description} ({len(items)}): {format_examples(items)}"
            for description, items in problems.items()
            if items
        ]

    def _assign_rows(self, names: Sequence[str]) -> tuple[dict[str, list[LogRow]], list[str]]:
        rows = [row for key in dict.fromkeys(map(make_name_key, names)) for row in self._by_name.get(key, [])]
        indices, ambiguous_names = assign_names([row.file or "" for row in rows], names)
        return {name: [rows[index] for index in indices[name]] for name in names}, ambiguous_names


def format_examples(items: Sequence[str]) -> str:
    """Join the first `MAX_LISTED_ITEMS` of `items` with commas, adding an ellipsis if there are more."""
    return ", ".join(items[:MAX_LISTED_ITEMS]) + (", …" if len(items) > MAX_LISTED_ITEMS else "")


def _interpolate_field(rows: Sequence[LogRow], name: str, time_s: float) -> float | None:
    """Interpolate the field `name` linearly at `time_s`, taking the shorter arc for heading and roll."""
    next_index = bisect_right(rows, time_s, key=_get_time_s)
    before, after = rows[max(next_index - 1, 0)], rows[min(next_index, len(rows) - 1)]
    fraction = 0 if before is after else (time_s - _get_time_s(before)) / (_get_time_s(after) - _get_time_s(before))
    start, end = getattr(before.telemetry, name), getattr(after.telemetry, name)
    if start is None or end is None or fraction == 0:
        return start if fraction < 0.5 else end
    if name in ("heading_deg", "roll_deg"):
        angle_deg = start + fraction * math.remainder(end - start, 360)
        return angle_deg % 360 if name == "heading_deg" else angle_deg
    return start + fraction * (end - start)


def _get_time_s(row: LogRow) -> float:
    return row.time_s or 0
