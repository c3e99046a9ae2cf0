"""Searches the map for one frame of a track: around the prediction, or everywhere."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import scipy

from geoloc.frame import Frame, Telemetry
from geoloc.geometry.camera import Camera, camera_to_world, compute_gimbal_angles_deg, compute_heading_deg
from geoloc.geometry.geodesy import SearchArea
from geoloc.geometry.radius import SIGMAS_IN_RADIUS95
from geoloc.locator import Locator
from geoloc.results import Fix, NoFix, RefusalCode
from geoloc.search.refusals import is_outside
from geoloc.search.search import VerifiedCandidate
from geoloc.search.solve import solve_fix
from geoloc.search.telemetry import contradicts_telemetry
from geoloc.tracking.motion import Motion
from geoloc.tracking.propagation import compute_height_m
from geoloc.tracking.trail import Trail
from geoloc.tracking.video_format import FormatDetector, VideoFormat

NEAR_RADII, NEAR_MARGIN_M = 2, 100
"""The search area around a prediction is wide, so that a fix can still contradict the prediction."""
MAX_TILT_ERROR_DEG = 8
"""The search tolerates this error in the reported tilt. Beyond it, the predicted tilt is used."""
MAX_SLOPE_DEG = 30
"""The odometry measures the pitch against the ground. Farther than this from the reported pitch, no slope explains the
difference, so the measured pitch replaces the reported one in the pose fit too."""
MIN_CANDIDATE_LOG_ODDS = -2.0
"""Earlier keyframes may support a candidate from these log-odds. A weaker one's matches are too poor for a pose."""
WIDE_SEARCH_PERIOD = 4
"""While the last fix agrees with the telemetry, only one in this many searches of the whole map relaxes its priors.
Those take several times longer to fail."""
MIN_FIX_RADIUS_M = 0.1
CENTRE_SIGMAS = (0.03, 0.002, 0.002, 0.02, 0, 0, 0)
"""For a camera with an unknown lens, which only stands for its footprint: the error of its height as a fraction, of
its rotation in radians, and of its intrinsics."""


class MapSearch:
    """The searches of one track, in order. `near` contains the whole flight."""

    def __init__(self, locator: Locator, near: SearchArea | None) -> None:
        self.locator, self.near = locator, near
        self._format_detector, self._trail = FormatDetector(), Trail()
        self._is_telemetry_confirmed, self._global_failure_count = False, 0
        self._measured_pitch_deg: float | None = None

    @property
    def video_format(self) -> VideoFormat:
        return self._format_detector.video_format

    def locate_frame(self, stored: Frame, prediction: Camera | None, motions: Sequence[Motion | None]) -> Fix | NoFix:
        """Return the result for the `stored` frame, which `motions` lead to from the last one that was searched for.

        `prediction` narrows the search. The camera is fitted as for the frame alone, since with the prediction as its
        prior it would confirm any drift.
        """
        self._trail.add_keyframes(motions)
        frame = self.video_format.correct_frame(stored)
        found = self._search_near(frame, prediction) if prediction else None
        # A match that lies far from the prediction contradicts the track, so the filter must receive it.
        if found is None or (isinstance(found, NoFix) and found.code == RefusalCode.OUTSIDE_AREA):
            found = self._search_everywhere(stored, frame)
        if isinstance(found, NoFix) or not found.matches:
            return found
        self._is_telemetry_confirmed = not contradicts_telemetry(frame, found.matches.unit_to_plane)
        self._global_failure_count = 0
        self._format_detector.add_fix(stored, found.matches.unit_to_plane)
        frame = self.video_format.correct_frame(stored)
        frame = replace(frame, telemetry=Telemetry(pitch_deg=self._measured_pitch_deg).fill_from(frame.telemetry))
        fix = solve_fix(frame, found.matches, self.locator.index)
        return replace(fix, confidence=found.confidence) if fix else NoFix.from_code(RefusalCode.UNSOLVED)

    def _search_near(self, frame: Frame, prediction: Camera) -> Fix | NoFix:
        pose, index = prediction.pose, self.locator.index
        centre = index.grid.plane.to_wgs84(pose.position_m)
        near = SearchArea(centre.lat, centre.lon, NEAR_RADII * prediction.radius95_m + NEAR_MARGIN_M)
        reported = camera_to_world(0, *frame.telemetry.pitch_roll_deg)
        if reported[2] @ pose.rotation[2] > math.cos(math.radians(MAX_TILT_ERROR_DEG)):
            heading_deg, pitch_deg, roll_deg = pose.heading_deg - compute_heading_deg(reported), None, None
        else:
            heading_deg, pitch_deg, roll_deg = compute_gimbal_angles_deg(pose.rotation)
        priors = Telemetry.from_record(
            height_m=compute_height_m(prediction, index.terrain) if prediction.intrinsics.is_known else None,
            heading_deg=(heading_deg + index.grid.plane.compute_grid_north_deg(pose.position_m)) % 360,
            pitch_deg=pitch_deg,
            roll_deg=roll_deg,
        )
        return self.locator.locate(frame, near, priors, widen=False)

    def _search_everywhere(self, stored: Frame, frame: Frame) -> Fix | NoFix:
        pitch_deg = self._trail.estimate_pitch_deg(frame.intrinsics, *frame.telemetry.pitch_roll_deg)
        is_refuted = pitch_deg is not None and abs(pitch_deg - frame.telemetry.pitch_roll_deg[0]) > MAX_SLOPE_DEG
        self._measured_pitch_deg = pitch_deg if is_refuted else None
        frame = replace(frame, telemetry=Telemetry(pitch_deg=pitch_deg).fill_from(frame.telemetry))
        is_wide = not self._is_telemetry_confirmed or self._global_failure_count % WIDE_SEARCH_PERIOD == 0
        self._global_failure_count += 1
        trace = self.locator.trace(frame, self.near, widen=is_wide)
        result = trace.result
        if isinstance(result, NoFix) and result.code == RefusalCode.NO_MATCH and trace.evidence.candidates:
            result = self._accept_with_support(frame, trace.evidence.candidates[0]) or result
        self._trail.add_evidence(trace.evidence)
        if isinstance(result, Fix) or result.code != RefusalCode.NO_MATCH or pitch_deg is not None:
            return result
        for video_format, priors in self._format_detector.list_alternatives(stored):
            found = self.locator.locate(video_format.correct_frame(stored), self.near, priors, widen=False)
            if isinstance(found, Fix):
                return found
        return result

    def _accept_with_support(self, frame: Frame, candidate: VerifiedCandidate) -> Fix | None:
        """Return the fix of `candidate`, which is too weak alone, if the searches for earlier keyframes confirm it."""
        locator = self.locator
        fix = (
            solve_fix(frame, candidate.matches, locator.index) if candidate.log_odds > MIN_CANDIDATE_LOG_ODDS else None
        )
        if fix is None or is_outside(fix.position, self.near, fix.radius95_m):
            return None
        log_odds = candidate.log_odds + self._trail.compute_support(fix.camera, locator.index.terrain)
        if log_odds < locator.acceptance_model.min_log_odds:
            return None
        # A mirrored video of a symmetrical structure agrees with its other end in every frame.
        flipped = locator.trace(replace(frame, image=cv2.flip(frame.image, 1)), self.near, widen=False).evidence
        if any(other.log_odds > candidate.log_odds for other in flipped.candidates):
            return None
        return replace(fix, confidence=float(scipy.special.expit(log_odds)))


def extract_camera(result: Fix | NoFix | None, has_lens: bool) -> Camera | None:
    """Return the filter's measurement from `result`, or None if it has none.

    Unless `has_lens`, the camera is one of many that show the same ground, and its covariance is that of this ground.
    """
    if not isinstance(result, Fix) or (has_lens and result.lat is None):
        return None
    if has_lens:
        return result.camera
    projection, camera = result.projection, result.camera
    radius_m = projection.compute_radius95_m(projection.locate_centre()[1][None])[0]
    sigma_m = (
        math.sqrt(max(radius_m**2 - projection.ground.map_accuracy_m**2, MIN_FIX_RADIUS_M**2)) / SIGMAS_IN_RADIUS95
    )
    sigmas = np.array([sigma_m, sigma_m, *CENTRE_SIGMAS])
    sigmas[2] *= compute_height_m(camera, projection.terrain)
    return Camera(replace(camera.intrinsics, is_known=False), camera.pose, np.diag(sigmas**2))
