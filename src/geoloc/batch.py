"""Searches for many photos in parallel, each on its own."""

import logging
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from geoloc.arrays import Image
from geoloc.errors import GeolocError
from geoloc.frame import Frame, Telemetry
from geoloc.geometry.geodesy import SearchArea
from geoloc.progress import NO_PROGRESS, ProgressBars
from geoloc.results import Failure, Fix, Result
from geoloc.runtime.parallel import map_in_parallel, map_in_threads
from geoloc.runtime.threads import limit_threads
from geoloc.search.photo_locator import Photo, PhotoLocator, to_frame
from geoloc.search.search import MapEvidence
from geoloc.search.telemetry import contradicts_telemetry
from geoloc.stopwatch import Stopwatch

log = logging.getLogger(__name__)

MIN_SAMPLED_BATCH_SIZE = 16
"""From this many photos, a batch is sampled first, and forking processes is worth its cost."""
SAMPLE_SIZE, MIN_SAMPLE_FIXES = 8, 2
"""A long batch's telemetry is trusted once evenly spaced samples give this many fixes and none contradicts it."""
MAX_FURTHER_SAMPLES = 4
"""Until then, this many further samples get a full search before the other photos do."""


@dataclass(frozen=True)
class Job:
    """One photo to locate."""

    photo: Photo
    telemetry: Telemetry
    near: SearchArea | None = None
    near_gps_m: float | None = None
    """The search radius around the photo's GPS tag, which replaces `near`."""

    @property
    def name(self) -> str:
        return self.photo.name if isinstance(self.photo, Frame) else Path(self.photo).name

    def read_frame(self) -> Frame:
        return to_frame(self.photo, self.telemetry)

    def get_search_area(self, frame: Frame) -> SearchArea | None:
        return SearchArea(frame.gps.lat, frame.gps.lon, self.near_gps_m) if self.near_gps_m and frame.gps else self.near


@dataclass(frozen=True)
class JobResult:
    """What the search for one photo found."""

    result: Result
    evidence: MapEvidence = field(default_factory=MapEvidence)
    contradicts_priors: bool = False
    image: Image | None = None


class Located(NamedTuple):
    """The final result of one job, with its image if that is still in memory."""

    job_index: int
    result: Result
    image: Image | None


@dataclass
class TelemetryEvidence:
    """What the fixes of a batch say about its telemetry. Once it is confirmed or contradicted, that is final."""

    fix_count: int = 0
    is_contradicted: bool = False

    @property
    def is_confirmed(self) -> bool:
        return self.fix_count >= MIN_SAMPLE_FIXES and not self.is_contradicted

    @property
    def is_decided(self) -> bool:
        return self.is_confirmed or self.is_contradicted

    def add_results(self, results: Collection[JobResult]) -> None:
        if not self.is_decided:
            self.fix_count += sum(isinstance(found.result, Fix) for found in results)
            self.is_contradicted = any(found.contradicts_priors for found in results)


class BatchSearch:
    """Runs the searches and verifications of `jobs`, which are named by their indices."""

    def __init__(self, locator: PhotoLocator, jobs: Sequence[Job], keep_images: bool = False) -> None:
        self.locator, self.jobs, self._keep_images = locator, jobs, keep_images
        self._stopwatch, self._reported_ms = Stopwatch(), 0.0
        self._is_long, self._evidence = len(jobs) >= MIN_SAMPLED_BATCH_SIZE, TelemetryEvidence()
        if self._is_long:
            with limit_threads(1):
                locator.open_sessions()  # The forked workers inherit the sessions.

    def map_in_parallel[Item, Value](self, function: Callable[[Item], Value], items: Sequence[Item]) -> Iterator[Value]:
        with limit_threads(self.locator.threads):
            return (map_in_parallel if self._is_long else map_in_threads)(function, items)

    def select_searched(self, indices: Iterable[int]) -> list[int]:
        """Return those of `indices` whose results are known, from a sample or from an earlier search."""
        return [index for index in indices if index in self._known]

    def search_photos(self, indices: Sequence[int], is_final: bool = False) -> Iterator[JobResult]:
        """Yield the result of each of `indices`. A search that `is_final` may keep its image; others are cached."""
        known, evidence = self._known, self._evidence
        for _ in range(MAX_FURTHER_SAMPLES):
            pending = [index for index in indices if index not in known]
            if evidence.is_decided or len(pending) < MIN_SAMPLED_BATCH_SIZE:
                break
            known |= self._search_sample(self.locator, pending, is_final)
        locator = replace(self._strict_locator, trusts_telemetry=True) if evidence.is_confirmed else self.locator
        results = self._run_jobs(locator, [index for index in indices if index not in known], is_final)
        for index in indices:
            found = known.get(index) or next(results)
            if not (is_final or index in known):
                known[index] = found
                if self._is_long:  # The adjustment searches in random order, so its results are a sample too.
                    evidence.add_results([found])
            yield found

    def finish_job(self, index: int, result: Result, image: Image | None = None, pending_count: int = 1) -> Located:
        """Name `result`, and give it an equal part of the unreported time with the other `pending_count` results.

        So the results' `ms` sum to the wall time, although their work overlaps.
        """
        ms = (self._stopwatch.elapsed_ms - self._reported_ms) / pending_count
        self._reported_ms += ms
        return Located(index, replace(result, file=self.jobs[index].name, ms=ms), image)

    @property
    def _strict_locator(self) -> PhotoLocator:
        """The locator that allows for one wrong prior. Hypotheses with several take most of a refusal's time."""
        return replace(self.locator, max_wrong_priors=min(self.locator.max_wrong_priors, 1))

    @cached_property
    def _known(self) -> dict[int, JobResult]:
        """The results that need no further search. A long batch starts with those of a strict search of a sample."""
        sample = self._search_sample(self._strict_locator, range(len(self.jobs)), True) if self._is_long else {}
        is_confirmed = self._evidence.is_confirmed
        return {index: found for index, found in sample.items() if is_confirmed or isinstance(found.result, Fix)}

    def _search_sample(self, locator: PhotoLocator, indices: Sequence[int], is_final: bool) -> dict[int, JobResult]:
        """Search for evenly spaced ones of `indices`, and add their results to the evidence about the telemetry."""
        indices = indices[:: math.ceil(len(indices) / SAMPLE_SIZE)]
        sample = dict(zip(indices, self._run_jobs(locator, indices, is_final), strict=True))
        self._evidence.add_results(sample.values())
        return sample

    def _run_jobs(self, locator: PhotoLocator, indices: Sequence[int], is_final: bool) -> Iterator[JobResult]:
        return self.map_in_parallel(partial(self._run_job, locator, is_final and self._keep_images), indices)

    def _run_job(self, locator: PhotoLocator, keep_image: bool, index: int) -> JobResult:
        job = self.jobs[index]
        try:
            frame = job.read_frame()
            if job.near_gps_m and not frame.gps:
                log.warning("%s has no GPS tag, so --near-gps does not narrow its search", job.photo)
            trace = locator.trace(frame, job.get_search_area(frame))
        except GeolocError as error:
            return JobResult(Failure(reason=str(error)))
        contradicts_priors = isinstance(trace.result, Fix) and contradicts_telemetry(frame, trace.result.unit_to_plane)
        return JobResult(trace.result, trace.evidence, contradicts_priors, frame.image if keep_image else None)


def locate_independently(search: BatchSearch, progress: ProgressBars = NO_PROGRESS) -> Iterator[Located]:
    """Yield the result of each job of `search`, in order. An unreadable photo gives a `Failure`."""
    results = search.search_photos(range(len(search.jobs)), is_final=True)
    for index, found in enumerate(progress.track_items(results, "Locating", len(search.jobs), "photo")):
        yield search.finish_job(index, found.result, found.image)
