"""What a chain's recent keyframes add to the search for the next one, while no map fix anchors them."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from geoloc.adjustment.block import CONTROL_INLIER_PX, MAX_MISCLOSURE, MIN_DEPRESSION_SINE
from geoloc.adjustment.evidence import (
    MAX_PHOTO_SCORE,
    MIN_PHOTO_SCORE,
    PREDICTION_BONUS,
    GroundScore,
    sum_over_distinct_ground,
)
from geoloc.adjustment.registration import compute_median_error
from geoloc.geometry.camera import NADIR_PITCH_DEG, Camera, Intrinsics, Pose, camera_to_world
from geoloc.geometry.homography import apply
from geoloc.geometry.raycast import HeightFunction
from geoloc.geometry.rectify import Footprint
from geoloc.geometry.resection import Resection
from geoloc.search.search import MapEvidence
from geoloc.tracking.correspondences import FLOW_GRID
from geoloc.tracking.filter import FilterState, predict_state
from geoloc.tracking.motion import Motion
from geoloc.tracking.propagation import compute_height_m

MAX_KEYFRAMES = 12
SUPPORT_WEIGHT = 0.5
"""The weight of earlier keyframes' scores in a candidate's log-odds, as in the confidence of an adjusted block."""
PITCHES_DEG = np.arange(NADIR_PITCH_DEG, -15, 5)
MAX_PITCH_SIGMAS, MIN_PITCH_ERROR_RATIO, MIN_PITCH_CHANGE_DEG = 2.5, 3.0, 15
"""A pitch replaces the reported one if it explains the motions to within this many sigmas, the reported one leaves an
error this many times larger, and the two differ by more than a slope or the search's tolerance would explain."""


@dataclass(frozen=True)
class _Keyframe:
    motion: Motion | None
    evidence: MapEvidence | None = None
    """The result of its search, if it was searched for in the whole map."""


class Trail:
    """The last keyframes of the current chain."""

    def __init__(self) -> None:
        self._keyframes: deque[_Keyframe] = deque(maxlen=MAX_KEYFRAMES)

    def add_keyframes(self, motions: Sequence[Motion | None]) -> None:
        """Append a keyframe for each of `motions`. None starts a new chain."""
        for motion in motions:
            if motion is None:
                self._keyframes.clear()
            self._keyframes.append(_Keyframe(motion))

    def add_evidence(self, evidence: MapEvidence) -> None:
        """Record the search for the newest keyframe."""
        self._keyframes[-1] = replace(self._keyframes[-1], evidence=evidence)

    def estimate_pitch_deg(self, intrinsics: Intrinsics, reported_deg: float, roll_deg: float) -> float | None:
        """Return the pitch of a steady gimbal that explains the motions, if the reported one clearly does not."""
        motions = [keyframe.motion for keyframe in self._keyframes if keyframe.motion]

        def compute_error_sigmas(pitch_deg: float) -> float:
            camera = Camera(intrinsics, Pose(0, 0, 1, camera_to_world(0, pitch_deg, roll_deg)))
            return math.sqrt(np.mean([(_compute_level_error(camera, each) / each.sigma) ** 2 for each in motions]))

        if not motions or (reported_error := compute_error_sigmas(reported_deg)) < MAX_PITCH_SIGMAS:
            return None
        error, pitch_deg = min((compute_error_sigmas(each), each) for each in PITCHES_DEG.tolist())
        is_better = error < min(MAX_PITCH_SIGMAS, reported_error / MIN_PITCH_ERROR_RATIO)
        return pitch_deg if is_better and abs(pitch_deg - reported_deg) >= MIN_PITCH_CHANGE_DEG else None

    def compute_support(self, camera: Camera, terrain: HeightFunction | None) -> float:
        """Return what earlier searches add to the log-odds that `camera` took the newest keyframe.

        Their weak candidates count if they agree with it, and only as far as they lie on other ground.
        """
        scores = []
        for earlier, evidence in self._propagate_backwards(camera, terrain):
            if evidence.is_mirrored:
                return -math.inf
            scores.append(_score_ground(earlier, _score_evidence(earlier, evidence, terrain), terrain))
        scores.sort(key=lambda each: -each.score)
        return SUPPORT_WEIGHT * sum_over_distinct_ground([_score_ground(camera, 0, terrain), *scores])

    def _propagate_backwards(
        self, camera: Camera, terrain: HeightFunction | None
    ) -> Iterator[tuple[Camera, MapEvidence]]:
        state: FilterState | None = FilterState(camera)
        for keyframe in reversed(self._keyframes):
            if state and keyframe.evidence:
                yield state.camera, keyframe.evidence
            state = predict_state(state, keyframe.motion and keyframe.motion.reversed, terrain)


def _compute_level_error(camera: Camera, motion: Motion) -> float:
    """Return the reprojection error, in image widths, if `camera` keeps its tilt during `motion` over level ground."""
    before, after = motion.points.astype(float)
    rays = camera.back_project_points(before)
    ground = rays / (-rays[:, 2:]).clip(MIN_DEPRESSION_SINE)
    ground = (ground - ground.mean(axis=0)) * (1, 1, 0)
    later = Resection(after, ground, ground[:, :2]).initialise_camera(camera.intrinsics, camera.pose.rotation[2])
    return compute_median_error(later, after, ground)


def _score_evidence(camera: Camera, evidence: MapEvidence, terrain: HeightFunction | None) -> float:
    """Return the score of the best candidate of `evidence` that agrees with `camera`."""
    for candidate in evidence.candidates:
        inliers = candidate.matches.select_inliers(CONTROL_INLIER_PX)
        heights_m = terrain(inliers.on_plane_m) if terrain else np.zeros(len(inliers.in_unit))
        if compute_median_error(camera, inliers.in_unit, np.c_[inliers.on_plane_m, heights_m]) < MAX_MISCLOSURE:
            return min(max(candidate.log_odds + PREDICTION_BONUS, MIN_PHOTO_SCORE), MAX_PHOTO_SCORE)
    return MIN_PHOTO_SCORE


def _score_ground(camera: Camera, score: float, terrain: HeightFunction | None) -> GroundScore:
    pose = replace(camera.pose, height_m=compute_height_m(camera, terrain))
    footprint = Footprint(replace(camera, pose=pose).unit_to_plane, pose.position_m)
    is_used = FLOW_GRID[:, 1] >= footprint.outline[:, 1].min(initial=1)
    is_used &= FLOW_GRID[:, 1] <= footprint.outline[:, 1].max(initial=0)
    return GroundScore(score, footprint, apply(footprint.unit_to_plane, FLOW_GRID[is_used]))
