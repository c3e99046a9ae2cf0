"""Intersects rays with a terrain model."""

from collections.abc import Callable

import numpy as np

from geoloc.arrays import Array, Points

HeightFunction = Callable[[Points], Array]
"""Returns the ground's height at each (east, north) point, in metres."""

_COARSE_STEP_COUNT, _FINE_FRACTIONS = 128, np.linspace(0, 1, 17)
_STEPS_PER_PASS = 16
"""Rays that have met the ground take no part in later passes. Most meet it within the first third of the steps."""


def intersect_terrain(terrain: HeightFunction, camera_m: Array, rays: Array, max_heights: float) -> Array:
    """Return the range in metres at which each unit ray first meets `terrain`, or NaN beyond `max_heights`."""

    def bracket_intersection(rays: Array, ranges_m: Array) -> tuple[Array, Array, Array]:
        """Return each ray's last range above the ground, its first below, and the interpolated intersection."""
        points_m = camera_m + ranges_m[..., None] * rays[:, None]
        np.nan_to_num(points_m, copy=False, nan=1e9)
        clearances_m = points_m[..., 2] - terrain(points_m.reshape(-1, 3)[:, :2]).reshape(ranges_m.shape)
        first = (clearances_m <= 0).argmax(axis=1)
        pair = np.arange(len(rays)), np.array([first - 1, first])
        (near_m, far_m), (above_m, below_m) = np.where(first > 0, [ranges_m[pair], clearances_m[pair]], np.nan)
        return near_m, far_m, near_m + (far_m - near_m) * above_m / (above_m - below_m)

    height_m = camera_m[2] - terrain(camera_m[None, :2])[0]
    coarse_m = height_m * np.r_[0, np.geomspace(0.1, max_heights, _COARSE_STEP_COUNT)]
    near_m, far_m = np.full((2, len(rays)), np.nan)
    for start in range(0, _COARSE_STEP_COUNT, _STEPS_PER_PASS):
        if not len(pending := np.flatnonzero(np.isnan(near_m))):
            break
        ranges_m = np.tile(coarse_m[start : start + _STEPS_PER_PASS + 1], (len(pending), 1))
        near_m[pending], far_m[pending], _ = bracket_intersection(rays[pending], ranges_m)
    return bracket_intersection(rays, near_m[:, None] + (far_m - near_m)[:, None] * _FINE_FRACTIONS)[2]
