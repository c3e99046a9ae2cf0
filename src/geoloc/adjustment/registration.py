"""The initial camera of a photo, from points whose positions on the ground are roughly known."""

import math

import cv2
import numpy as np

from geoloc.arrays import Array, Points
from geoloc.geometry.camera import Camera, Intrinsics, Pose
from geoloc.geometry.resection import Resection

MIN_POINTS = 6
MAX_ERROR = 0.08
"""A camera must reproject its points with a median error below this, in image widths."""
FREE_TILT_PENALTY = 0.01
"""A free tilt must lower that error by this much, as a narrow strip of points hardly constrains it."""
MIN_AXIS_DEPRESSION_SINE = 0.05


def resect_camera(intrinsics: Intrinsics, points_unit: Points, ground_m: Array, expected_up: Array) -> Camera | None:
    """Return the camera that sees the (n, 3) `ground_m` at `points_unit`, or None if no camera above them does.

    `expected_up` is the world's up in the camera's axes. It is kept unless SQPnP explains the points clearly better.
    """
    if len(points_unit) < MIN_POINTS:
        return None
    origin_m, rays = ground_m.mean(axis=0), intrinsics.to_normalised(points_unit)
    centred_m = ground_m - origin_m
    poses = [(Resection(points_unit, centred_m, centred_m[:, :2]).initialise_camera(intrinsics, expected_up).pose, 0.0)]
    if free_pose := _solve_pnp(rays, centred_m):
        poses.append((free_pose, FREE_TILT_PENALTY))
    cameras = [(Camera(intrinsics, pose.apply_translation(origin_m)), penalty) for pose, penalty in poses]
    errors = [compute_median_error(camera, points_unit, ground_m) + penalty for camera, penalty in cameras]
    return cameras[np.argmin(errors)][0] if min(errors) < MAX_ERROR else None


def compute_median_error(camera: Camera, points_unit: Points, ground_m: Array) -> float:
    """Return the median reprojection error in image widths. Points behind the camera count as infinite."""
    errors = np.linalg.norm((camera.project_points(ground_m) - points_unit) / (1, camera.intrinsics.aspect), axis=1)
    return float(np.median(np.nan_to_num(errors, nan=math.inf, posinf=math.inf))) if len(errors) else math.inf


def _solve_pnp(rays: Points, centred_m: Array) -> Pose | None:
    try:
        is_solved, rotation_vector, translation_m = cv2.solvePnP(
            centred_m, np.ascontiguousarray(rays, float), np.eye(3), None, flags=cv2.SOLVEPNP_SQPNP
        )
    except cv2.error:  # SQPnP asserts that the points are not degenerate.
        return None
    if not is_solved:
        return None
    rotation = cv2.Rodrigues(rotation_vector)[0].T
    pose = Pose.from_centre(-rotation @ translation_m[:, 0], rotation)
    return pose if pose.height_m > 0 and -rotation[2, 2] > MIN_AXIS_DEPRESSION_SINE else None
