"""Builds a fix from a known pose, for the tests of the tracker and the outputs."""

from dataclasses import replace

import numpy as np

from geoloc.geometry.camera import Camera, Intrinsics, Pose, camera_to_world
from geoloc.geometry.geodesy import LocalPlane
from geoloc.geometry.ground import GroundError, GroundModel
from geoloc.geometry.pixels import SourcePixels
from geoloc.results import build_fix

PLANE = LocalPlane(-33.5, -70.6)


def create_exact_fix(east_m=0.0, north_m=0.0, heading_deg=30.0, pitch_deg=-90.0, plane=PLANE, terrain=None, **changes):
    """Return the fix of a 400 × 300 px frame, 70° wide, from 100 m above the ground, with `changes` to its fields."""
    position_m = np.array([east_m, north_m], float)
    altitude_m = 100 + (terrain(position_m[None])[0] if terrain else 0)
    pose = Pose(east_m, north_m, altitude_m, camera_to_world(heading_deg, pitch_deg))
    ground = GroundModel(plane, terrain, 4, GroundError(position_m, np.eye(2) / 100**2, (0.25, 0.25, 0.25)))
    fix = build_fix(Camera(Intrinsics.from_hfov(70, 4 / 3), pose), ground, SourcePixels(400, 300), inliers=80)
    return replace(fix, **{"file": "a.jpg", "radius95_m": 4.25, "heading_deg": pose.heading_deg} | changes)
