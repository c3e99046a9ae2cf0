"""Adjusts a recording's keyframes as one flight. Their images wait on disk, so memory does not depend on their size."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from geoloc.adjustment.flight import locate_flight
from geoloc.batch import BatchSearch, Job
from geoloc.files import report_write_errors
from geoloc.frame import Frame, Telemetry
from geoloc.geometry.camera import PARAMETER_COUNT, POSITION, ROTATION, Camera, camera_to_world
from geoloc.geometry.pixels import SourcePixels
from geoloc.geometry.radius import SIGMAS_IN_INTERVAL95
from geoloc.progress import ProgressBars
from geoloc.results import Fix
from geoloc.tracking.lazy_frame import LazyFrame
from geoloc.tracking.map_search import MapSearch
from geoloc.tracking.propagation import find_pivot
from geoloc.tracking.reporting import TrackPoint
from geoloc.tracking.video_format import VideoFormat

MIN_DISPLACEMENT = 0.15
"""Adjusted keyframes are at least this many image widths apart. Closer ones add time but no information."""
MIN_KEYFRAMES = 3
JPEG_QUALITY = 95
MAX_SLOPE_TILT = math.radians(14)
"""A slope rotates a block by at most about this angle, because the map shows a steeper one foreshortened."""


@dataclass(frozen=True, kw_only=True)
class _KeyframeJob(Job):
    """A job whose `photo` is the JPEG file of a keyframe."""

    pixels: SourcePixels
    cropped: bool
    video_format: VideoFormat = VideoFormat()  # noqa: RUF009

    def read_frame(self) -> Frame:
        image = cv2.imdecode(np.fromfile(str(self.photo), np.uint8), cv2.IMREAD_COLOR_RGB)
        return self.video_format.correct_frame(Frame(image, self.telemetry, pixels=self.pixels, cropped=self.cropped))


class KeyframeStore:
    """The keyframes that are selected for the adjustment, by the indices that `add_frame` was given."""

    def __init__(self, map_search: MapSearch) -> None:
        self._map_search, self._jobs = map_search, dict[int, _KeyframeJob]()
        self._directory: TemporaryDirectory[str] | None = None
        self._displacement = math.inf

    def __len__(self) -> int:
        return len(self._jobs)

    def add_frame(self, index: int, frame: LazyFrame, point: TrackPoint) -> None:
        """Store `frame` if it is a keyframe that is far enough from the last stored one."""
        if not point.is_keyframe or frame.lost_s:  # A damaged image is a patchwork, which ties distant ground together.
            return
        # Of many unlinked frames in a row, as over water, only those that were searched for are worth a try.
        self._displacement += point.motion.displacement if point.motion else math.inf
        if self._displacement < MIN_DISPLACEMENT or not (point.motion or point.located):
            return
        frame = frame.apply_zoom(point.log_zoom)
        image = cv2.cvtColor(frame.image(), cv2.COLOR_RGB2BGR)
        with report_write_errors(Path("the keyframes in $TMPDIR")):
            self._directory = self._directory or TemporaryDirectory(prefix="geoloc-keyframes-")
            path = Path(self._directory.name, f"{index}.jpg")
            path.write_bytes(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes())
        near = self._map_search.near
        self._jobs[index] = _KeyframeJob(path, frame.telemetry, near, pixels=frame.pixels, cropped=frame.cropped)
        self._displacement = 0

    def adjust_keyframes(self, progress: ProgressBars) -> Iterator[tuple[int, Fix]]:
        """Yield the index and the fix of each keyframe that the adjustment places."""
        if len(self._jobs) < MIN_KEYFRAMES:
            return
        indices = list(self._jobs)
        jobs = [replace(job, video_format=self._map_search.video_format) for job in self._jobs.values()]
        # The tracker has already searched with all priors relaxed.
        search = BatchSearch(replace(self._map_search.locator, max_wrong_priors=1, trusts_telemetry=True), jobs)
        for job_index, result, _ in locate_flight(search, progress):
            if isinstance(result, Fix):
                telemetry = jobs[job_index].video_format.correct_telemetry(jobs[job_index].telemetry)
                camera = result.camera if result.projection.terrain else _allow_for_slope(result.camera, telemetry)
                yield indices[job_index], replace(result, camera=camera, ties=None)

    def clear(self) -> None:
        """Delete the stored keyframes."""
        if self._directory:
            self._directory.cleanup()
        self._jobs, self._directory = {}, None


def _allow_for_slope(camera: Camera, telemetry: Telemetry) -> Camera:
    """Return the adjusted `camera` with a covariance that also covers the reported tilt, over sloping ground.

    The adjustment prefers level ground, so it rotates a block that lies on a slope.
    """
    east, north, _ = camera.pose.rotation @ camera_to_world(0, *telemetry.pitch_roll_deg)[2]
    rotation = np.array([north, -east, 0]) / max(math.hypot(east, north) / MAX_SLOPE_TILT, 1)
    step = np.zeros(PARAMETER_COUNT)
    step[POSITION], step[ROTATION] = (
        np.cross(rotation, camera.pose.centre_m - find_pivot(camera, None).point_m),
        rotation,
    )
    return replace(camera, covariance=camera.covariance + np.outer(step, step) / SIGMAS_IN_INTERVAL95**2)
