"""The geometry of one photo of a mosaic, and its pixels on demand."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from geoloc.arrays import Array, Image, Mask, Matrix, Points
from geoloc.geometry.homography import apply
from geoloc.geometry.projection import Projection
from geoloc.outputs.rasters.orthorectification import compute_terrain_footprint, project_raster, rasterize_polygon
from geoloc.results import Fix

CELL_NODE_SPACING = 4
"""On a lattice, the projection is evaluated at every so many cells."""


@dataclass(frozen=True, slots=True)
class MosaicPhoto:
    """A located photo or video frame whose upright, undistorted image has `size` (width, height)."""

    projection: Projection
    outline_m: Points
    size: tuple[int, int]
    resolution_m: float
    """The ground sample distance where it is finest."""
    read_image: Callable[[int], Image]
    """Returns the image with at least the given longer side in pixels, if it is that large."""

    @classmethod
    def from_fix(cls, fix: Fix, size: tuple[int, int], read_image: Callable[[int], Image]) -> MosaicPhoto:
        projection, outline_m = fix.projection, compute_terrain_footprint(fix)
        points_m = np.vstack([outline_m, outline_m.mean(axis=0), projection.locate_centre()[1][:2]])
        resolution_m = float(compute_sample_distances_m(projection, size[0], points_m).min())
        return cls(projection, outline_m, size, resolution_m, read_image)

    @property
    def area_m2(self) -> float:
        return float(cv2.contourArea((self.outline_m - self.outline_m[0]).astype(np.float32)))

    def project_raster(self, pixels_to_plane: Matrix, size: tuple[int, int], spacing_px: int) -> tuple[Array, Mask]:
        """Return the point in the unit square at each pixel of a raster, and the mask of the pixels in the photo."""
        points_unit = project_raster(self.projection, pixels_to_plane, size, spacing_px)
        in_outline = rasterize_polygon(apply(np.linalg.inv(pixels_to_plane), self.outline_m), size)
        return points_unit, in_outline & (cv2.inRange(points_unit, (0, 0), (1, 1)) > 0)


def compute_sample_distances_m(projection: Projection, width_px: int, points_m: Points) -> Array:
    """Return the size of a pixel, across the line of sight, at each of the ground points `points_m`."""
    rays_m = np.c_[points_m, projection.ground.sample_heights_m(points_m)] - projection.camera_m
    return np.linalg.norm(rays_m, axis=1) / (projection.camera.intrinsics.focal_length * width_px)


def compute_edge_distances(valid: Mask) -> Array:
    """Return the distance of each cell from the nearest one that is not `valid`, or that is outside the array."""
    return cv2.distanceTransform(np.pad(valid, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
