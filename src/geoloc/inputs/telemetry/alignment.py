"""Synchronisation of a flight log with a video or with photos. All results are in seconds of log time."""

import logging
from bisect import bisect_left
from collections.abc import Sequence
from datetime import UTC, datetime

from geoloc.errors import GeolocError
from geoloc.inputs.telemetry.log import TelemetryLog, Timeline, format_examples

MAX_DURATION_DIFFERENCE_S = 3  # Between a video and its interval in the log, which the app records slightly late.
MAX_CLOCK_SKEW_S = 5  # Between the camera's clock and the log's. The app sets both.
MIN_LOGGED_PHOTO_FRACTION = 0.5  # Of the photos within a log's span that need a shutter event, to confirm a time zone.
UTC_OFFSETS_H = (*range(-12, 15), -9.5, -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 8.75, 9.5, 10.5, 12.75, 13.75)
"""Cameras record local time, and seldom its UTC offset."""

logger = logging.getLogger(__name__)


def find_video_start_s(log: TelemetryLog, duration_s: float, creation_time: datetime | None) -> float:
    """Return the log time of the video's first frame.

    Among several recordings in `log`, the one that matches `duration_s` or `creation_time` is chosen.
    """
    if log.timeline is None:
        return 0
    recordings, advice = log.timeline.recordings_s, "give --time-offset, the log's time in seconds at the first frame"
    if not recordings:
        raise GeolocError(f"{log.source} does not say when a video was recorded; {advice}")
    duration_matches = [
        start_s for start_s, end_s in recordings if abs(end_s - start_s - duration_s) <= MAX_DURATION_DIFFERENCE_S
    ]
    # The creation time should be UTC, but many cameras write local time.
    times_s = (
        [_to_clock_s(creation_time) - offset_s for offset_s in _list_clock_offsets_s(log.timeline)]
        if creation_time
        else []
    )
    start_matches = [
        start_s for start_s, _ in recordings if any(abs(start_s - time_s) <= MAX_CLOCK_SKEW_S for time_s in times_s)
    ]
    # A long recording is split into files, and a later one starts in the middle of it.
    split_matches = [
        time_s
        for time_s in times_s
        for start_s, end_s in recordings
        if start_s < time_s < end_s - duration_s + MAX_CLOCK_SKEW_S
    ]
    for starts_s in (set(duration_matches) & set(start_matches), start_matches, duration_matches, split_matches):
        if len(starts_s) == 1:
            return min(starts_s)
    summary = format_examples([f"{end_s - start_s:.0f} s from {start_s:g} s" for start_s, end_s in recordings])
    if len(recordings) > 1:
        raise GeolocError(
            f"{log.source} has {len(recordings)} recordings ({summary}), and it is not clear which is this video of "
            f"{duration_s:.0f} s; {advice}"
        )
    logger.warning(
        f"{log.source} has a recording of {summary}, but the video lasts {duration_s:.0f} s; "
        f"taking them to start together. If they do not, {advice}"
    )
    return recordings[0][0]


def compute_photo_times_s(
    log: TelemetryLog, capture_times: Sequence[datetime | None], first_s: float | None
) -> list[float | None]:
    """Return the log time of each of `capture_times`.

    `first_s` is the earliest photo's log time, if the user gave it.
    """
    clocks_s = [_to_clock_s(capture_time) for capture_time in capture_times if capture_time]
    if not clocks_s and (first_s is None or len(capture_times) > 1):
        raise GeolocError(f"{log.source} names no photos, and their tags hold no times; give a CSV with a file column")
    if not clocks_s:
        return [first_s]
    offset_s = (
        _find_photo_clock_offset_s(log, list(filter(None, capture_times)))
        if first_s is None
        else min(clocks_s) - first_s
    )
    return [_to_clock_s(capture_time) - offset_s if capture_time else None for capture_time in capture_times]


def is_within_log(log: TelemetryLog, time_s: float) -> bool:
    """Return whether `time_s` is within the time span of `log`, allowing for clock skew."""
    return log.span_s is not None and log.span_s[0] - MAX_CLOCK_SKEW_S <= time_s <= log.span_s[1] + MAX_CLOCK_SKEW_S


def _find_photo_clock_offset_s(log: TelemetryLog, capture_times: Sequence[datetime]) -> float:
    """Return the camera's clock value at log time 0, inferring the time zone if necessary."""
    advice = "give --time-offset, the log's time in seconds at the earliest photo"
    timeline, clocks_s = log.timeline, [_to_clock_s(capture_time) for capture_time in capture_times]
    if timeline is None or not timeline.origins_s:
        raise GeolocError(f"{log.source} names no photos and has no date and time; add a file column, or {advice}")
    utc_offset = capture_times[0].utcoffset() if timeline.is_utc else None
    declared_offsets_h = (
        [0] if not timeline.is_utc else [] if utc_offset is None else [utc_offset.total_seconds() / 3600]
    )
    for utc_offsets_h in (declared_offsets_h, UTC_OFFSETS_H):
        times_by_offset = {
            offset_s: times_s
            for offset_s in _list_clock_offsets_s(timeline, utc_offsets_h)
            if (times_s := [clock_s - offset_s for clock_s in clocks_s if is_within_log(log, clock_s - offset_s)])
        }
        confirmed_offsets_s = [
            offset_s
            for offset_s, times_s in times_by_offset.items()
            if _matches_shutter_events(times_s, timeline.photos_s)
        ]
        for offsets_s in (list(times_by_offset), confirmed_offsets_s):
            if len(offsets_s) == 1:
                return offsets_s[0]
    if not times_by_offset:
        raise GeolocError(
            f"no photo was taken during {log.source}, in any time zone (the earliest is of "
            f"{min(capture_times, key=_to_clock_s):%Y-%m-%d %H:%M}); give their own flight's log or, if the "
            f"camera's clock was wrong, {advice}"
        )
    choices = " or ".join(f"{min(clocks_s) - offset_s:.1f}" for offset_s in sorted(times_by_offset, reverse=True))
    raise GeolocError(f"the photos fit {log.source} in {len(times_by_offset)} time zones; {advice}: {choices}")


def _matches_shutter_events(times_s: Sequence[float], shutters_s: Sequence[float]) -> bool:
    """Return whether enough of `times_s` coincide with one of the sorted shutter times `shutters_s`."""
    matched_count = sum(
        bisect_left(shutters_s, time_s + MAX_CLOCK_SKEW_S) > bisect_left(shutters_s, time_s - MAX_CLOCK_SKEW_S)
        for time_s in times_s
    )
    return matched_count >= MIN_LOGGED_PHOTO_FRACTION * len(times_s)


def _list_clock_offsets_s(timeline: Timeline, utc_offsets_h: Sequence[float] = UTC_OFFSETS_H) -> list[float]:
    """Return the possible values of the camera's clock at log time 0, for each of `utc_offsets_h`."""
    signs = (1,) if timeline.is_utc else (1, -1)  # Either clock may be the local one.
    hours = {sign * utc_offset_h for utc_offset_h in utc_offsets_h for sign in signs}
    return sorted({origin_s + 3600 * utc_offset_h for origin_s in timeline.origins_s for utc_offset_h in hours})


def _to_clock_s(capture_time: datetime) -> float:
    """Return the POSIX timestamp of the wall-clock time `capture_time`, interpreted as UTC."""
    return capture_time.replace(tzinfo=UTC).timestamp()
