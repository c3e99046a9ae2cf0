"""The shape of the ground under a block, estimated from its tie points where there is no terrain model."""

import math

import numpy as np
import scipy

from geoloc.arrays import Array, Points
from geoloc.geometry.geodesy import LocalPlane
from geoloc.geometry.grid import Grid
from geoloc.geometry.homography import apply
from geoloc.geometry.terrain import Terrain

NEIGHBOUR_COUNT = 9
CELL_HEIGHTS, MAX_CELLS = 0.1, 500_000
"""The grid's cells measure this fraction of the flying height, or more if there would be too many."""


def interpolate_heights(points_m: Array, queries_m: Points) -> Array:
    """Return the median height of the (n, 3) `points_m` nearest each of `queries_m`, or 0 if there are too few."""
    if len(points_m) < NEIGHBOUR_COUNT:
        return np.zeros(len(queries_m))
    return np.median(points_m[scipy.spatial.KDTree(points_m[:, :2]).query(queries_m, NEIGHBOUR_COUNT)[1], 2], axis=1)


def estimate_relief(points_m: Array, flying_height_m: float, plane: LocalPlane) -> Terrain:
    """Return a smooth surface through `points_m`. Its datum is arbitrary: the mean height is near 0."""
    low_m, high_m = points_m[:, :2].min(axis=0), points_m[:, :2].max(axis=0)
    cell_m = max(CELL_HEIGHTS * flying_height_m, math.sqrt(np.prod(high_m - low_m) / MAX_CELLS))
    width, height = (np.ceil((high_m - low_m) / cell_m).astype(int) + 2).tolist()
    grid = Grid(plane, cell_m, low_m[0] - cell_m, high_m[1] + cell_m, width, height)
    centres_m = apply(grid.pixels_to_plane, np.indices((height, width))[::-1].reshape(2, -1).T)
    heights_m = interpolate_heights(points_m, centres_m).reshape(height, width)
    return Terrain(grid, scipy.ndimage.gaussian_filter(heights_m, 1).astype(np.float32))
