"""Tracks a flight one frame at a time, with no look-ahead."""

import math
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from os import PathLike

from geoloc.errors import GeolocError
from geoloc.frame import Frame, Telemetry
from geoloc.geometry.camera import Camera, Intrinsics, Pose, camera_to_world
from geoloc.geometry.geodesy import SearchArea
from geoloc.locator import Locator
from geoloc.photo_input import AnyPhoto, convert_to_frame
from geoloc.results import Fix, NoFix
from geoloc.runtime.threads import get_thread_count, limit_threads
from geoloc.stopwatch import Stopwatch
from geoloc.tracking.correspondences import GreyImage
from geoloc.tracking.filter import FilterState, predict_state, update_state
from geoloc.tracking.kinematics import Kinematics
from geoloc.tracking.lazy_frame import LazyFrame
from geoloc.tracking.limits import FIX_INTERVAL_S, MAX_RADIUS_M
from geoloc.tracking.map_search import MapSearch, extract_camera
from geoloc.tracking.motion import Motion
from geoloc.tracking.odometry import Odometry, needs_keyframe
from geoloc.tracking.pace import RealTimeDetector
from geoloc.tracking.reporting import Reporter, TrackPoint
from geoloc.tracking.schedule import Schedule
from geoloc.tracking.staleness import FreezeDetector
from geoloc.tracking.trail import MAX_KEYFRAMES

ASSUMED_HEIGHT_M = 100
"""Before the first map fix, the odometry's scale rests on the reported height or else on this one."""
SEARCH_TIMEOUT_FRACTION, MAX_SEARCH_TIMEOUT_S = 0.5, 2.0
"""A live frame waits for its own search for this fraction of the frame interval, up to the maximum.

The shorter of the last two intervals is used. Otherwise a wait after lost frames would make the source drop more.
"""


@dataclass(frozen=True)
class _PendingSearch:
    """A search of the map whose result has not been applied yet."""

    future: Future[Fix | NoFix]
    keyframe: TrackPoint
    """The keyframe that is being searched for."""
    reported_lens: Intrinsics
    motions: list[Motion | None] = field(default_factory=list)
    """The motion to each later keyframe."""


class Tracker:
    """Gives each frame of one flight a position, from that frame and earlier ones.

    `near` contains the whole flight. The map is searched every `fix_interval_s`, and odometry fills the gaps.
    A `live` tracker continues while the map is searched; otherwise it waits, and so always gives the same results.
    By default it is live while `update` is called at the rate of the frames' timestamps.
    """

    def __init__(
        self,
        locator: Locator | str | PathLike[str],
        near: SearchArea | None = None,
        max_radius_m: float | None = None,
        fix_interval_s: float = FIX_INTERVAL_S,
        live: bool | None = None,
    ) -> None:
        if not (max_radius_m is None or max_radius_m > 0):
            raise GeolocError(f"the radius limit is {max_radius_m:g} m; it must be above 0")
        if not fix_interval_s >= 0:
            raise GeolocError(f"the fix interval is {fix_interval_s:g} s; it must be above 0, or 0 for every frame")
        self.locator = Locator.open(locator) if isinstance(locator, str | PathLike) else locator
        index = self.locator.index
        self.reporter = Reporter(index, max_radius_m or math.hypot(MAX_RADIUS_M, index.manifest.map_accuracy_m))
        self.map_search = MapSearch(self.locator, near)
        self._predict_state = partial(predict_state, terrain=index.terrain)
        self._live, self._real_time_detector = live, RealTimeDetector()
        self._odometry, self._kinematics, self._schedule = Odometry(), Kinematics(), Schedule(fix_interval_s)
        self._freeze_detector = FreezeDetector()
        self._executor = ThreadPoolExecutor(1, "geoloc-search")
        self._search: _PendingSearch | None = None
        self._keyframe: TrackPoint | None = None
        self._unsearched_motions: deque[Motion | None] = deque(maxlen=MAX_KEYFRAMES)
        self._keyframe_telemetry, self._lost_s = Telemetry(), 0.0
        self._last_time_s: float | None = None
        self._previous_interval_s = 0.0

    def update(self, photo: AnyPhoto, time_s: float, telemetry: Telemetry | None = None) -> Fix | NoFix:
        """Return the result for `photo`. `telemetry` overrides its own. An unreadable file raises `GeolocError`."""
        if not math.isfinite(time_s):
            raise GeolocError(f"time_s is {time_s}; give the frame's time in seconds, on any steady clock")
        stopwatch = Stopwatch()
        with self._real_time_detector.time_call(time_s) as is_real_time, limit_threads(self.locator.threads):
            lazy_frame = LazyFrame.from_frame(convert_to_frame(photo, telemetry or Telemetry()), time_s)
            point = self.process_frame(lazy_frame, is_real_time if self._live is None else self._live)
            return replace(self.reporter.report_latest(point), ms=stopwatch.elapsed_ms)

    def start_track(self) -> Tracker:
        """Return a tracker with the same settings that has seen no frame."""
        near, max_radius_m = self.map_search.near, self.reporter.max_radius_m
        return Tracker(self.locator, near, max_radius_m, self._schedule.interval_s, self._live)

    def process_frame(self, frame: LazyFrame, live: bool = False) -> TrackPoint:
        """Process the next frame as `update` does, and return the record that the smoother needs."""
        interval_s = 0 if self._last_time_s is None else abs(frame.time_s - self._last_time_s)
        timeout_s = min(SEARCH_TIMEOUT_FRACTION * min(interval_s, self._previous_interval_s), MAX_SEARCH_TIMEOUT_S)
        self._last_time_s, self._previous_interval_s = frame.time_s, interval_s
        point = self._follow_motion(frame)
        # Only keyframes are searched for, and a late result is applied to a keyframe too.
        has_result = self._search is not None and (not live or self._search.future.done())
        is_due = not self._search and (isinstance(frame.located, Fix) or self._schedule.is_due(frame.time_s))
        if point.motion and not (has_result or is_due or needs_keyframe(point.motion)):
            return point
        point = self._promote_frame(frame, point)
        if self._search:
            self._search.motions.append(point.motion)
        elif is_due:
            self._search = self._start_search(frame, point, live)
        if self._search and wait([self._search.future], (timeout_s * is_due if live else None)).done:
            search, self._search = self._search, None
            point = self._apply_search_result(point, search)
        self._keyframe = point
        return point

    def _follow_motion(self, frame: LazyFrame) -> TrackPoint:
        """Return the record of `frame` with the keyframe's state propagated to it, unless a check rejects the link."""
        keyframe, kinematics = self._keyframe, self._kinematics
        staleness = self._freeze_detector.measure_staleness(image := GreyImage(frame.grey), frame.time_s)
        link = self._odometry.link_frame(image, frame.time_s, staleness.static_s > 0, self._schedule.failure_count > 0)
        motion = link.motion and self._add_reported_change(link.motion, frame.telemetry)
        state = self._predict_state(keyframe.state if keyframe else None, motion)
        step, has_time_jumped, self._lost_s = state and state.step, frame.lost_s != self._lost_s, frame.lost_s
        if step and not kinematics.add_frame(frame.time_s, step, staleness.static_s > 0 or has_time_jumped):
            motion = state = step = None
        if has_time_jumped or not step:
            kinematics.restart_path(frame.time_s)
        if not motion:
            # Only a scene that is on the map can lend its fix to the next one.
            was_anchored = bool(keyframe and keyframe.state and keyframe.state.fix_count)
            self._schedule.record_cut(frame.time_s, link.has_faded and was_anchored)
        return TrackPoint(
            frame.name,
            frame.time_s,
            frame.pixels,
            frame.has_lens,
            motion,
            state or self._create_unanchored_state(frame),
            is_fading=self._schedule.is_fading(frame.time_s),
            log_zoom=(keyframe.log_zoom if keyframe else 0) + (step.log_zoom if step else 0),
            staleness=replace(staleness, lost_s=frame.lost_s, speed_m_s=kinematics.speed_m_s),
        )

    def _add_reported_change(self, motion: Motion, telemetry: Telemetry) -> Motion:
        """Return `motion` with the changes of attitude and lens between the keyframe's telemetry and `telemetry`."""
        before, after = map(self.map_search.video_format.correct_telemetry, (self._keyframe_telemetry, telemetry))
        if before.pitch_roll_deg != after.pitch_roll_deg and (before.pitch_deg is None) == (after.pitch_deg is None):
            rotation = camera_to_world(0, *before.pitch_roll_deg).T @ camera_to_world(0, *after.pitch_roll_deg)
            motion = replace(motion, reported_rotation=rotation)
        if before.hfov_deg and after.hfov_deg and before.hfov_deg != after.hfov_deg:
            first, second = (Intrinsics.from_hfov(each.hfov_deg, 1).focal_length for each in (before, after))
            motion = replace(motion, reported_log_zoom=math.log(second / first))
        return motion

    def _create_unanchored_state(self, frame: LazyFrame) -> FilterState:
        """Return a state at an arbitrary position, with which the odometry can be checked before the first map fix."""
        video_format, terrain = self.map_search.video_format, self.locator.index.terrain
        telemetry = video_format.correct_telemetry(frame.telemetry)
        pose = Pose(0, 0, telemetry.height_m or ASSUMED_HEIGHT_M, camera_to_world(0, *telemetry.pitch_roll_deg))
        if terrain:
            pose = replace(pose, height_m=pose.height_m + float(terrain(pose.position_m[None])[0]))
        return FilterState(Camera(Intrinsics.from_hfov(telemetry.hfov_deg, video_format.aspect or frame.aspect), pose))

    def _promote_frame(self, frame: LazyFrame, point: TrackPoint) -> TrackPoint:
        """Make `frame` the keyframe, of a new chain if `point` has no motion."""
        self._keyframe_telemetry = frame.telemetry
        self._unsearched_motions.append(point.motion)
        self._kinematics.promote_frame()
        if point.motion:
            self._odometry.promote_frame()
            self._schedule.record_displacement(point.motion.displacement)
        else:
            self._odometry.restart_chain()
        return replace(point, is_keyframe=True)

    def _start_search(self, frame: LazyFrame, point: TrackPoint, live: bool) -> _PendingSearch:
        self._schedule.record_start(frame.time_s)
        state = point.state
        is_predicted = state and state.fix_count and not (state.is_contested or self._schedule.needs_global_search)
        prediction = state.camera if state and is_predicted else None
        future: Future[Fix | NoFix] = Future()
        if isinstance(frame.located, Fix) or (frame.located and prediction is None):
            future.set_result(frame.located)
        else:
            stored, motions = frame.apply_zoom(point.log_zoom).to_frame(), list(self._unsearched_motions)
            self._unsearched_motions.clear()
            if live:
                future = self._executor.submit(self._locate_frame, stored, prediction, motions, get_thread_count())
            else:  # In this thread, so that Ctrl-C stops it.
                future.set_result(self.map_search.locate_frame(stored, prediction, motions))
        return _PendingSearch(future, point, Intrinsics.from_hfov(frame.telemetry.hfov_deg, frame.aspect))

    def _locate_frame(
        self, stored: Frame, prediction: Camera | None, motions: list[Motion | None], threads: int
    ) -> Fix | NoFix:
        with limit_threads(threads):
            return self.map_search.locate_frame(stored, prediction, motions)

    def _apply_search_result(self, point: TrackPoint, search: _PendingSearch) -> TrackPoint:
        """Update the state of the searched keyframe, and propagate it to the keyframe `point`."""
        located, earlier = search.future.result(), search.keyframe.state
        is_precise = isinstance(located, Fix) and located.radius95_m < self.reporter.max_radius_m
        self._schedule.record_result(isinstance(located, Fix), is_precise)
        point = replace(point, located=located, late=bool(search.motions))
        if not (measured := extract_camera(located, search.keyframe.has_lens)):
            return point
        updated = update_state(earlier, measured)
        state, propagated = (
            reduce(self._predict_state, search.motions, each) for each in (updated, FilterState(measured))
        )
        if not (updated and state and propagated):
            self._schedule.request_search()
            return point
        if not earlier or updated.fix_count == 1 or updated.fix_count < earlier.fix_count:
            self._kinematics.restart_path(point.time_s)  # The path so far has another heading and scale.
        point = replace(point, state=state, measured=propagated.camera)
        # The fix was solved with the zoomed lens. If it prefers the reported one, the odometry missed a zoom.
        solved_log_zoom = math.log(measured.intrinsics.focal_length / search.reported_lens.focal_length)
        is_unzoomed = measured.intrinsics.is_known and abs(solved_log_zoom) < abs(search.keyframe.log_zoom) / 2
        return replace(point, log_zoom=point.log_zoom - search.keyframe.log_zoom) if is_unzoomed else point
