"""A generated flight whose map fixes are scripted, for the tests of tracking."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
from exact_fix import PLANE, create_exact_fix
from flights import HFOV_DEG, create_pose, render_frame

from geoloc import Fix, Frame, NoFix, RefusalCode, Telemetry, Tracker
from geoloc.geometry.grid import Grid
from geoloc.search.refusals import is_outside
from geoloc.search.search import MapEvidence
from geoloc.tracking.lazy_frame import LazyFrame
from geoloc.tracking.recording import track_recording

GRID = Grid(PLANE, 0.5, -400, 400, 1600, 1600)
_NOISE = np.random.default_rng(0).normal(size=(200, 200, 3)).astype(np.float32)
GROUND = np.clip(128 + 60 * cv2.resize(_NOISE, (1600, 1600), interpolation=cv2.INTER_CUBIC), 0, 255).astype(np.uint8)
MAP_ACCURACY_M = 3
FIX_COVARIANCE = np.diag([1.25, 1.25, 2, 0.005, 0.005, 0.01, 0.01, 0.001, 0.001]) ** 2


class ScriptedFlight:
    """A flight at 100 m that also acts as its own locator.

    `waypoints` are (east, north, heading, pitch). `offsets_m` maps the index of each frame that gets a fix to its
    eastward error.
    """

    index = SimpleNamespace(grid=GRID, terrain=None, manifest=SimpleNamespace(map_accuracy_m=MAP_ACCURACY_M))

    threads = None

    def __init__(self, waypoints, offsets_m=None, interval_s=1.0, hfov_deg=HFOV_DEG, pitch_deg=None):
        self.waypoints = [(*waypoint, *(0, -90)[len(waypoint) - 2 :]) for waypoint in waypoints]
        self.offsets_m = dict.fromkeys(range(len(waypoints)), 0) if offsets_m is None else offsets_m
        self.interval_s, self.telemetry = interval_s, Telemetry(pitch_deg=pitch_deg, hfov_deg=hfov_deg)
        self.images = [render_frame(GROUND, GRID, create_pose(*waypoint, height_m=100)) for waypoint in self.waypoints]
        self.searches = {}

    def locate(self, frame, near=None, telemetry=None, widen=True):
        index = int(frame.name)
        self.searches[index] = near, telemetry
        if index not in self.offsets_m:
            return NoFix(code=RefusalCode.AMBIGUOUS, reason="denied")
        east_m, *rest = self.waypoints[index]
        fix = create_exact_fix(east_m + self.offsets_m[index], *rest, terrain=self.index.terrain)
        if is_outside(fix.position, near, 0):
            return NoFix.from_code(RefusalCode.OUTSIDE_AREA)
        fix = replace(fix, camera=replace(fix.camera, covariance=FIX_COVARIANCE))
        return fix if self.telemetry.hfov_deg else replace(fix, lat=None, lon=None, height_m=None, tilt_deg=None)

    def trace(self, frame, near=None, widen=True):
        return SimpleNamespace(result=self.locate(frame, near), evidence=MapEvidence())

    def list_frames(self):
        return [(Frame(image, self.telemetry, str(n)), n * self.interval_s) for n, image in enumerate(self.images)]

    def track_unsmoothed(self, **options):
        tracker = Tracker(self, live=False, **options)
        return [tracker.update(*frame) for frame in self.list_frames()]

    def track_smoothed(self):
        results = []
        frames = (LazyFrame.from_frame(*frame) for frame in self.list_frames())
        track_recording(Tracker(self), frames, results.append, adjusted=False)
        return results

    def compute_errors_m(self, results):
        truth = (PLANE.to_wgs84(np.array(waypoint[:2])) for waypoint in self.waypoints)
        pairs = zip(results, truth, strict=True)
        return np.array(
            [result.position.compute_distance_m(true) if isinstance(result, Fix) else np.nan for result, true in pairs]
        )


def plan_northward(count, step_m=8, east_m=0):
    return [(east_m, n * step_m) for n in range(count)]
