"""Tracks a live source. Each result is written at once, and frames that arrive in the meantime are dropped."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from time import monotonic
from typing import Any

from geoloc.errors import GeolocError
from geoloc.frame import Telemetry
from geoloc.inputs.live.receiver import Receiver
from geoloc.inputs.live.source import LiveSource
from geoloc.inputs.live.stream import decode_newest_frames
from geoloc.results import Result
from geoloc.tracking.lazy_frame import LazyFrame
from geoloc.tracking.tracker import Tracker


def track_live(
    tracker: Tracker,
    source: LiveSource,
    telemetry: Callable[[], Telemetry],
    write: Callable[[Result], None],
    watch: Callable[[Iterable[LazyFrame]], Iterable[Any]] = iter,
) -> None:
    """Track `source` and `write` each result, until its pipe ends or the process is interrupted.

    `telemetry` returns the current telemetry. The frames pass through `watch` before they reach the tracker.
    """
    arrived_s = None

    def read_frames() -> Iterator[LazyFrame]:
        nonlocal arrived_s
        for frame in decode_newest_frames(receiver):
            video, arrived_s = frame.video, frame.arrived_s
            yield LazyFrame.from_video_frame(source.name, video, telemetry())

    with closing(Receiver(source)) as receiver:
        for lazy_frame in watch(read_frames()):
            started_s = monotonic()
            result = tracker.reporter.report_latest(tracker.process_frame(lazy_frame, live=True))
            finished_s = monotonic()
            latency = timedelta(seconds=finished_s - (arrived_s or 0))
            clock = (datetime.now(UTC) - latency).isoformat(timespec="milliseconds").replace("+00:00", "Z")
            ms = 1000 * (finished_s - started_s)
            write(replace(result, ms=ms, clock=clock, latency_ms=1000 * latency.total_seconds()))
    if arrived_s is None:
        raise GeolocError(f"{source.name} ended with no frame that could be decoded; send H.264 with key frames")
