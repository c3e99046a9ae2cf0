"""Tracks a sequence of photos: the joint adjustment locates them, and the tracker fills the gaps that it leaves."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import scipy

from geoloc.adjustment.flight import locate_flight
from geoloc.batch import BatchSearch, Job, Located
from geoloc.errors import GeolocError
from geoloc.progress import NO_PROGRESS, ProgressBars
from geoloc.results import Failure, Fix, Result
from geoloc.tracking.lazy_frame import LazyFrame
from geoloc.tracking.recording import track_recording
from geoloc.tracking.reporting import Reporter
from geoloc.tracking.tracker import Tracker

CONTEXT_PHOTO_COUNT = 3
"""The tracker also reads this many photos on each side of a gap, which gives the odometry its velocity."""
MIN_LONE_RADIUS_HEIGHTS = 0.03
"""One photo alone does not determine its camera's position better than this fraction of its height."""
MAX_RADIUS_RATIO = 1.05
"""Up to this multiple of a photo's own radius, the adjusted position is kept, as it is consistent with its block."""


def track_photos(
    search: BatchSearch, times_s: Sequence[float], tracker: Tracker, progress: ProgressBars = NO_PROGRESS
) -> Iterator[Located]:
    """Yield the result of each job of `search`, in order. Each gap is tracked with the settings of `tracker`.

    If the run is interrupted or fails, the results that are known by then are yielded before the exception is raised.
    """
    results: dict[int, Result] = {}
    try:
        for index, result in _locate_photos(search, progress):
            results[index] = replace(_limit_radius(result, tracker.reporter), time_s=times_s[index])
        segments = _find_segments(list(results.values()))
        with progress.open_bar("Tracking", sum(map(len, segments)), "photo") as bar:

            def store_result(indices: Iterator[int], tracked: Result) -> None:
                index = next(indices)
                located = results[index]
                results[index] = replace(located if _is_final(located) else tracked, ms=located.ms + tracked.ms)
                bar.update()

            for segment in segments:
                frames = (_read_frame(search.jobs[index], results[index], times_s[index]) for index in segment)
                track_recording(tracker.start_track(), frames, partial(store_result, iter(segment)), adjusted=False)
        yield from _pop_results(results)
    except KeyboardInterrupt, GeolocError:
        yield from _pop_results(results)
        raise


def _locate_photos(search: BatchSearch, progress: ProgressBars) -> Iterator[tuple[int, Result]]:
    """Yield the index and the adjusted result of each photo, and then again for those that were searched for alone."""
    wide_fixes = {}
    for index, result, _ in locate_flight(search, progress):
        yield index, result
        if isinstance(result, Fix) and _may_be_narrower_alone(result):
            wide_fixes[index] = result
    searches = progress.track_items(search.search_photos(list(wide_fixes)), "Comparing", len(wide_fixes), "photo")
    for (index, fix), found in zip(wide_fixes.items(), searches, strict=True):
        alone = search.finish_job(index, found.result).result
        yield index, replace(_narrow_radius(fix, alone), ms=fix.ms + alone.ms)


def _pop_results(results: dict[int, Result]) -> Iterator[Located]:
    for index in list(results):
        yield Located(index, results.pop(index), None)


def _limit_radius(result: Result, reporter: Reporter) -> Result:
    """Return `result`, or a refusal if it rests on ties alone and its radius exceeds the limit of `reporter`."""
    if isinstance(result, Fix) and result.source == "ties" and result.radius95_m > reporter.max_radius_m:
        refusal = reporter.build_refusal("ties alone place it", result)
        return replace(refusal, file=result.file, ms=result.ms, best_guess=result.unit_to_plane)
    return result


def _may_be_narrower_alone(fix: Fix) -> bool:
    """Return whether `fix` is adjusted, and its radius may exceed `MAX_RADIUS_RATIO` times that of the photo alone."""
    min_radius_m = math.hypot(MIN_LONE_RADIUS_HEIGHTS * (fix.height_m or 0), fix.projection.ground.map_accuracy_m)
    return fix.ties is not None and (fix.lat is None or fix.radius95_m > MAX_RADIUS_RATIO * min_radius_m)


def _narrow_radius(adjusted: Fix, alone: Result) -> Fix:
    """Return `adjusted` with at most `MAX_RADIUS_RATIO` times the radius of `alone`, unless the two contradict.

    If that radius would not hold around the adjusted position, the position of `alone` replaces it. The projection onto
    the ground stays the adjusted one, so that it still joins those of the neighbouring photos.
    """
    if not (isinstance(alone, Fix) and alone.lat is not None and alone.is_consistent_with(adjusted)):
        return adjusted
    # An offset d from the mean of a Gaussian adds less than (2 d)² to the square of its 95 % radius.
    distance_m = adjusted.position.compute_distance_m(alone.position)
    radius_m = min(adjusted.radius95_m, math.hypot(alone.radius95_m, 2 * distance_m))
    if adjusted.lat is not None and radius_m <= MAX_RADIUS_RATIO * alone.radius95_m:
        return replace(adjusted, radius95_m=radius_m)
    names = "lat", "lon", "height_m", "tilt_deg", "radius95_m", "inliers", "matches", "source"
    return replace(adjusted, **{name: getattr(alone, name) for name in names})


def _is_final(result: Result) -> bool:
    """Return whether `result` is an adjusted fix or an unreadable photo, neither of which the tracker can improve."""
    return isinstance(result, Failure) or (isinstance(result, Fix) and result.ties is not None)


def _find_segments(results: Sequence[Result]) -> list[range]:
    """Return the runs of indices that the tracker reads: the `results` that are not final, with their context."""
    is_gap = np.array([not _is_final(result) for result in results])
    labels, _ = scipy.ndimage.label(scipy.ndimage.binary_dilation(is_gap, iterations=CONTEXT_PHOTO_COUNT))
    return [range(run.start, run.stop) for (run,) in scipy.ndimage.find_objects(labels)]


def _read_frame(job: Job, result: Result, time_s: float) -> LazyFrame | Failure:
    """Return the photo of `job` as the tracker's input, with `result` as its search of the whole map."""
    if isinstance(result, Failure):
        return result
    try:
        return replace(LazyFrame.from_frame(job.read_frame(), time_s), located=result)
    except GeolocError as error:
        return Failure(file=result.file, time_s=time_s, reason=str(error))
