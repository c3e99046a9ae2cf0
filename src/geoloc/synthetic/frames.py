"""Simulation of camera frames by ray casting over real or generated imagery."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from geoloc.arrays import Array, Image, Mask, Matrix, Points
from geoloc.errors import GeolocError
from geoloc.geometry.camera import Pose, unit_to_rays
from geoloc.geometry.geodesy import LocalPlane
from geoloc.geometry.grid import Grid
from geoloc.geometry.homography import apply, unit_to_pixels

Reader = Callable[[Grid], tuple[Image, Mask]]
Terrain = Callable[[Points], Array]

# Ground deeper than this many flying heights is omitted, which bounds a view of the horizon.
MAX_DEPTH_HEIGHTS = 12
# Samples per pixel and axis. Where that would alias, coarser imagery is read.
MAX_SUPERSAMPLING = 3
# A frame is rendered in regions, each small enough for memory and of about one scale.
MAX_REGION_PX, MIN_REGION_PX, MAX_SCALE_RATIO = 512, 32, 2
# Rays are cast this far apart, and inverse depth is interpolated between them, which is exact on any plane.
RAY_SPACING_PX = 8
MARCHING_STEPS, BISECTION_STEPS = 48, 14


def simulate_frame(
    read: Reader,
    plane: LocalPlane,
    pose: Pose,
    hfov_deg: float,
    size: tuple[int, int],
    resolution_m: float,
    terrain: Terrain | None = None,
) -> tuple[Image, Mask]:
    """Return a frame of `size` (width, height) and the mask of its imagery. Other pixels, such as sky, are black.

    `read` is called at `resolution_m`, or coarser where the frame cannot resolve that. `terrain` gives the heights
    of points on the plane; the pose's height is then above the ground under the camera.
    """
    width, height = size
    if not (min(size) > 0 and 0 < hfov_deg < 180 and 0 < resolution_m < math.inf and 0 < pose.height_m < math.inf):
        raise GeolocError(
            f"no camera takes {width} × {height} px across {hfov_deg}° from {pose.height_m} m at {resolution_m} m/px; "
            "all must be above 0, and the angle below 180°"
        )
    pixels_to_rays = pose.rotation @ unit_to_rays(hfov_deg, width / height) @ np.linalg.inv(unit_to_pixels(*size))
    rays = _compute_rays(pixels_to_rays, *(np.arange(-1, side // RAY_SPACING_PX + 3) * RAY_SPACING_PX for side in size))
    inverse_depth = -rays[..., 2] / pose.height_m if terrain is None else _cast_rays(rays, pose, terrain)
    renderer = _FrameRenderer(read, plane, pose, resolution_m, pixels_to_rays, inverse_depth)
    image, mask = np.zeros((height, width, 3), np.uint8), np.zeros((height, width), bool)
    renderer.render_region(image, mask, np.arange(width), np.arange(height))
    image[~mask] = 0
    return image, mask


def _compute_rays(pixels_to_rays: Matrix, columns: Array, rows: Array) -> Array:
    """Return the ray of each pixel in the grid of `rows` and `columns`, as (rows, columns, axes)."""
    return columns[:, None] * pixels_to_rays[:, 0] + (rows[:, None, None] * pixels_to_rays[:, 1] + pixels_to_rays[:, 2])


def _cast_rays(rays: Array, pose: Pose, terrain: Terrain) -> Array:
    """Return the inverse depth of each ray's first intersection with `terrain`, or 0, by ray marching and bisection."""
    altitude_m = terrain(pose.position_m[None])[0] + pose.height_m
    if not math.isfinite(altitude_m):
        raise GeolocError(f"the terrain has no height under the camera at {pose.position_m} m; use one that covers it")

    def is_underground(directions: Array, depth_m: Array) -> Mask:
        offsets = directions * depth_m[:, None]
        return altitude_m + offsets[:, 2] <= terrain(pose.position_m + offsets[:, :2])

    directions = rays.reshape(-1, 3)
    near_m, far_m = np.zeros(len(directions)), np.full(len(directions), np.inf)
    for depth_m in pose.height_m * np.geomspace(0.1, MAX_DEPTH_HEIGHTS, MARCHING_STEPS):
        pending = np.flatnonzero(np.isinf(far_m))
        if not len(pending):
            break
        is_hit = is_underground(directions[pending], np.full(len(pending), depth_m))
        far_m[pending[is_hit]], near_m[pending[~is_hit]] = depth_m, depth_m
    hit_indices = np.flatnonzero(np.isfinite(far_m))
    for _ in range(BISECTION_STEPS if len(hit_indices) else 0):
        middle_m = (near_m[hit_indices] + far_m[hit_indices]) / 2
        is_hit = is_underground(directions[hit_indices], middle_m)
        far_m[hit_indices[is_hit]], near_m[hit_indices[~is_hit]] = middle_m[is_hit], middle_m[~is_hit]
    return (2 / (near_m + far_m)).reshape(rays.shape[:2])


@dataclass(frozen=True)
class _FrameRenderer:
    """A renderer of one frame, with the inverse depth of a coarse lattice of rays."""

    read: Reader
    plane: LocalPlane
    pose: Pose
    resolution_m: float
    pixels_to_rays: Matrix
    inverse_depth: Array
    """Inverse depth every `RAY_SPACING_PX`, from one step before the first pixel."""

    def render_region(self, image: Image, mask: Mask, columns: Array, rows: Array) -> None:
        """Render `columns` and `rows` into `image` and `mask`, subdividing regions that are large or vary in scale."""
        edges = (np.linspace(span[0] - 0.5, span[-1] + 0.5, len(span) // 4 + 2) for span in (columns, rows))
        pixel_m = self._compute_pixel_sizes_m(*edges)
        if not pixel_m.size:
            return
        longest = max(len(columns), len(rows))
        scale_varies = pixel_m.max() > MAX_SCALE_RATIO * pixel_m.min()
        if longest > MAX_REGION_PX or (scale_varies and longest > MIN_REGION_PX):
            for half in np.array_split(columns if len(columns) == longest else rows, 2):
                self.render_region(image, mask, *((half, rows) if len(columns) == longest else (columns, half)))
            return
        region = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        image[region], mask[region] = self._sample_imagery(columns, rows, pixel_m.max())

    def _sample_imagery(self, columns: Array, rows: Array, pixel_m: float) -> tuple[Image, Mask]:
        """Return the supersampled colours and mask of a region whose pixels span up to `pixel_m` on the ground."""
        octaves = max(0, math.ceil(math.log2(pixel_m / self.resolution_m / MAX_SUPERSAMPLING)))
        step_m = self.resolution_m * 2**octaves
        factor = max(1, round(pixel_m / step_m + 0.3))  # A slight undersampling is hidden by the interpolation.
        subpixels = (span[0] - 0.5 + (np.arange(len(span) * factor) + 0.5) / factor for span in (columns, rows))
        points_m, is_ground = self._intersect_ground(*subpixels)
        # Whole steps from the origin, so that neighbouring parts read the same pixels.
        west, south = (math.floor(points_m[..., axis].min() / step_m) - 2 for axis in (0, 1))
        east, north = (math.ceil(points_m[..., axis].max() / step_m) + 2 for axis in (0, 1))
        grid = Grid(self.plane, step_m, west * step_m, north * step_m, east - west, north - south)
        imagery, valid = self.read(grid)
        pixels = apply(grid.plane_to_pixels, points_m).astype(np.float32)
        colors, coverage = (
            cv2.remap(layer, pixels, None, cv2.INTER_LINEAR) for layer in (imagery, valid * np.uint8(255))
        )
        size = len(columns), len(rows)
        colors, coverage = (
            cv2.resize(layer, size, interpolation=cv2.INTER_AREA) for layer in (colors, coverage * is_ground)
        )
        return colors, coverage == 255

    def _compute_pixel_sizes_m(self, columns: Array, rows: Array) -> Array:
        """Return the longer side of the ground footprint of each pixel that shows ground."""
        points_m, is_ground = self._intersect_ground(columns, rows)
        steps_m = [self._intersect_ground(columns + x, rows + y)[0] - points_m for x, y in ((1, 0), (0, 1))]
        return np.linalg.norm(steps_m, axis=-1).max(axis=0)[is_ground]

    def _intersect_ground(self, columns: Array, rows: Array) -> tuple[Points, Mask]:
        """Return each pixel's ground point, and a mask of those within the maximum depth."""
        inverse_depth = _interpolate_rows(_interpolate_rows(self.inverse_depth, rows).T, columns).T
        min_inverse_depth = 1 / (MAX_DEPTH_HEIGHTS * self.pose.height_m)
        rays = _compute_rays(self.pixels_to_rays[:2], columns, rows)
        return self.pose.position_m + rays / np.maximum(inverse_depth, min_inverse_depth)[
            ..., None
        ], inverse_depth > min_inverse_depth


def _interpolate_rows(values: Array, pixels: Array) -> Array:
    """Linearly interpolate the rows of the ray lattice `values` at the pixel coordinates `pixels`."""
    lower, fraction = np.divmod(pixels / RAY_SPACING_PX + 1, 1)
    index = lower.astype(int)
    return values[index] + (values[index + 1] - values[index]) * fraction[:, None]
