"""`propagate_camera` and `smooth_chain` on exact correspondences."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from geoloc.geometry.camera import Camera, Intrinsics, Pose, camera_to_world
from geoloc.geometry.pixels import SourcePixels
from geoloc.tracking.correspondences import FLOW_GRID, Correspondences
from geoloc.tracking.fusion import compute_difference
from geoloc.tracking.motion import fit_motion
from geoloc.tracking.propagation import MODE_PROBABILITIES, propagate_camera
from geoloc.tracking.reporting import TrackPoint
from geoloc.tracking.smoothing import smooth_chain

LENS = Intrinsics.from_hfov(70, 16 / 9)


def create_camera(north_m=0.0, height_m=100.0, pitch_deg=-70.0, heading_deg=0.0):
    return Camera(LENS, Pose(0, north_m, height_m, camera_to_world(heading_deg, pitch_deg)))


def measure_motion(before, after, gradient=0.0):
    """Return the motion between two cameras over the plane whose height is `gradient` times north."""
    rays, normal = before.back_project_points(FLOW_GRID), np.array([0, -gradient, 1])
    ground_m = before.pose.centre_m - rays * (before.pose.centre_m @ normal / (rays @ normal))[:, None]
    return fit_motion(Correspondences(FLOW_GRID, after.project_points(ground_m)), LENS.aspect, 1)[0]


@pytest.mark.parametrize("has_terrain", [False, True])
def test_position_holds_over_ground_that_falls_away_at_25_degrees(has_terrain):
    gradient = -math.tan(math.radians(25))
    terrain = (lambda points_m: gradient * points_m[:, 1]) if has_terrain else None
    cameras = [create_camera(15 * n, pitch_deg=-90, heading_deg=4 * n) for n in range(16)]
    camera, probabilities = cameras[0], MODE_PROBABILITIES
    for before, after in pairwise(cameras):
        step = propagate_camera(camera, measure_motion(before, after, gradient), probabilities, terrain)
        camera, probabilities = step.camera, step.mode_probabilities
    assert math.dist(camera.pose.position_m, (0, 225)) < 2 < camera.radius95_m < 40
    assert camera.pose.height_m == pytest.approx(100 if has_terrain else 100 - 225 * gradient, abs=2)


def test_covariance_follows_an_error_in_the_earlier_camera():
    before, motion = create_camera(), measure_motion(create_camera(), create_camera(20, 103, heading_deg=40))
    error = np.array([0.3, -0.2, 0.5, 0.001, -0.002, 0.003, 0.002, 0, 0])
    exact, shifted, uncertain = (
        propagate_camera(camera, motion, np.eye(len(MODE_PROBABILITIES))[0], None).camera
        for camera in (before, before.apply_step(error), Camera(LENS, before.pose, np.outer(error, error)))
    )
    sigmas = np.sqrt(np.diag(uncertain.covariance - exact.covariance).clip(0))
    assert sigmas[:3] == pytest.approx(np.abs(compute_difference(exact, shifted))[:3], abs=0.05)


def test_small_ambiguous_motion_gives_radius_that_holds_tilt_and_flight():
    before, tilted = create_camera(pitch_deg=-90), create_camera(pitch_deg=-89.7)
    camera = propagate_camera(before, measure_motion(before, tilted), MODE_PROBABILITIES, None).camera
    assert math.hypot(*camera.pose.position_m) < camera.radius95_m < 2


def test_smoother_interpolates_a_frame_whose_motion_no_aircraft_could_have_flown():
    first, misread, last = (replace(create_camera(north_m), covariance=1e-6 * np.eye(9)) for north_m in (0, 40, 10))
    points = [
        TrackPoint("0", 0, SourcePixels(16, 9), True, None, None, is_keyframe=True, measured=first),
        TrackPoint("1", 0.5, SourcePixels(16, 9), True, measure_motion(first, misread), None),
        TrackPoint("2", 1, SourcePixels(16, 9), True, measure_motion(first, last), None, True, measured=last),
    ]
    assert [camera.pose.position_m[1] for camera in smooth_chain(points, None)] == pytest.approx([0, 5, 10], abs=0.5)
