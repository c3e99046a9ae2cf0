"""Extraction of recording intervals, shutter events and the clock origin from a flight log."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby

from geoloc.inputs.telemetry.log import Timeline

CLOCK_ROW_COUNT = 1000  # Over a minute at 10 Hz, so that even a clock without seconds changes within these rows.

_TRUE = re.compile(r"0*[1-9][\d.,]*|true|yes|y|recording|single|wahr|vrai|vero|verdad\w+|waar", re.IGNORECASE)
_DATE = re.compile(r"(\d{1,4})[-/.](\d\d?)[-/.](\d{1,4})")
_TIME = re.compile(r"(?<![\d:])(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?)|(?![.,\d]))\s*(?:([ap])\.? ?m)?", re.IGNORECASE)

Cells = Mapping[str, str]


def read_timeline(rows: Sequence[tuple[float, Cells]], is_utc: bool) -> Timeline:
    """Return the timeline of `rows`, which are (log time, cells) pairs."""
    rows = sorted(rows, key=lambda row: row[0])
    origins_s = set()
    for day_first in (False, True):
        readings = ((_parse_clock_s(cells, day_first), time_s) for time_s, cells in rows[-CLOCK_ROW_COUNT:])
        # The clock is truncated, so the largest estimate is the most accurate.
        if origin_estimates_s := [clock_s - time_s for clock_s, time_s in readings if clock_s is not None]:
            origins_s.add(max(origin_estimates_s))
    photos_s = [start_s for start_s, _ in _find_intervals(rows, "is_photo")]
    return Timeline(_find_intervals(rows, "is_video"), photos_s, sorted(origins_s), is_utc)


def _find_intervals(rows: Sequence[tuple[float, Cells]], flag: str) -> list[tuple[float, float]]:
    """Return the start and end time of each run of rows in which the column `flag` is true."""
    runs = groupby(rows, key=lambda row: bool(_TRUE.fullmatch(row[1].get(flag, ""))))
    starts = [(is_set, next(run)[0]) for is_set, run in runs]
    ends_s = [start_s for _, start_s in starts[1:]] + [rows[-1][0]]
    return [(start_s, end_s) for (is_set, start_s), end_s in zip(starts, ends_s, strict=True) if is_set]


def _parse_clock_s(cells: Cells, day_first: bool) -> float | None:
    """Return the row's date and time as a POSIX timestamp, interpreted as UTC, or `None` if they are invalid."""
    date, time = _DATE.search(cells.get("date") or cells.get("clock", "")), _TIME.search(cells.get("clock", ""))
    if not (date and time):
        return None
    year, month, day = map(int, date.groups())
    if len(date[1]) <= 2:
        year, (month, day) = day % 2000 + 2000, (month, year) if day_first else (year, month)
    hours = int(time[1]) % 12 + 12 * (time[4].lower() == "p") if time[4] else int(time[1])
    with suppress(ValueError):
        minute = datetime(year, month, day, hours, int(time[2]), tzinfo=UTC)
        return minute.timestamp() + float((time[3] or "0").replace(",", "."))
    return None
