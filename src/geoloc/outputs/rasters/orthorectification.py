"""Projects a located photo onto the ground."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from geoloc.arrays import Array, Image, Mask, Matrix, Points
from geoloc.geometry.homography import apply, compute_ground_outline, compute_jacobian, unit_to_pixels
from geoloc.geometry.projection import Projection
from geoloc.outputs.images import downscale_image
from geoloc.results import Fix

POINTS_PER_EDGE = 12
"""On terrain, the edges of a footprint are curved."""
NODE_SPACING_PX = 16
"""The projection is evaluated on a grid with this spacing, and interpolated in between."""


def compute_terrain_footprint(fix: Fix) -> Points:
    """Return the footprint of `fix` in metres on its plane, following the terrain."""
    corners = compute_ground_outline(fix.unit_to_plane)
    edges = np.linspace(corners, np.roll(corners, -1, axis=0), POINTS_PER_EDGE, endpoint=False, axis=1).reshape(-1, 2)
    if fix.pixels.lens:  # Undistortion may leave parts of the frame that the photo does not cover.
        edges_px = fix.pixels.from_unit(edges)
        clipped_px = edges_px.clip(-0.5, (fix.pixels.width - 0.5, fix.pixels.height - 0.5))
        clipped = fix.pixels.to_unit(clipped_px)
        edges = np.where((clipped_px != edges_px).any(axis=1, keepdims=True) & np.isfinite(clipped), clipped, edges)
    outline_m = fix.projection.to_ground(edges)[:, :2]
    return np.where(np.isfinite(outline_m), outline_m, apply(fix.unit_to_plane, edges))


def fit_north_up_raster(outline: Points, resolution: float) -> tuple[Matrix, tuple[int, int]]:
    """Return the pixel-to-world transform and the size of the smallest north-up raster that contains `outline`."""
    west, north = outline[:, 0].min(), outline[:, 1].max()
    width, height = np.ceil((np.ptp(outline, axis=0) / resolution).round(6)).clip(1).astype(int).tolist()
    return np.array([[resolution, 0, west + resolution / 2], [0, -resolution, north - resolution / 2], [0, 0, 1]]), (
        width,
        height,
    )


def rasterize_polygon(outline_px: Points, size: tuple[int, int]) -> Mask:
    """Return a mask of `size` (width, height) that is true inside the polygon `outline_px`."""
    mask = np.zeros(size[::-1], np.uint8)
    return cv2.fillPoly(mask, [np.rint(outline_px * 16).astype(np.int32)], 1, shift=4).view(bool)


def evaluate_on_raster(
    function: Callable[[Points], Array], pixels_to_plane: Matrix, size: tuple[int, int], spacing_px: int
) -> Array:
    """Return `function` of the ground point at each pixel, evaluated every `spacing_px` and interpolated."""
    # The nodes are the centres of squares of `spacing_px`, as `cv2.resize` assumes, with one more on each side.
    axes_px = (np.arange(-spacing_px, side + spacing_px, spacing_px) + (spacing_px - 1) / 2 for side in size)
    nodes_px = np.dstack(np.meshgrid(*axes_px))
    values = function(apply(pixels_to_plane, nodes_px.reshape(-1, 2))).astype(np.float32)
    enlarged = cv2.resize(values.reshape(*nodes_px.shape[:2], -1), None, fx=spacing_px, fy=spacing_px)
    return enlarged[spacing_px : spacing_px + size[1], spacing_px : spacing_px + size[0]]


def project_raster(
    projection: Projection, pixels_to_plane: Matrix, size: tuple[int, int], spacing_px: int = NODE_SPACING_PX
) -> Array:
    """Return the point in the frame's unit square that shows each pixel of a raster, as (rows, columns, 2)."""

    def project_points(points_m: Points) -> Points:
        return np.nan_to_num(projection.to_unit(points_m), nan=-1).clip(-1, 2)

    return evaluate_on_raster(project_points, pixels_to_plane, size, spacing_px)


def resample_image(image: Array, points_unit: Array) -> Array:
    """Return the values of `image` at the raster of points `points_unit`."""
    points_px = cv2.transform(points_unit, unit_to_pixels(*image.shape[1::-1])[:2])
    # The border is replicated under the mask, because black would cause JPEG ringing.
    return cv2.remap(image, points_px, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


class Orthorectifier:
    """Renders the upright, undistorted `image` on rasters of the ground.

    The image is downscaled so that its footprint spans at most `max_side_px`.
    """

    def __init__(self, image: Image, fix: Fix, max_side_px: int) -> None:
        self._fix, self.outline_m = fix, compute_terrain_footprint(fix)
        centre_unit = compute_ground_outline(fix.unit_to_plane).mean(axis=0)
        native_resolution_m = math.sqrt(
            abs(np.linalg.det(compute_jacobian(fix.unit_to_plane, centre_unit))) / math.prod(image.shape[:2])
        )
        self.resolution_m = max(native_resolution_m, float(np.ptp(self.outline_m, axis=0).max()) / max_side_px)
        self._image = downscale_image(image, max(image.shape[:2]) * native_resolution_m / self.resolution_m)

    def render_window(self, pixels_to_plane: Matrix, size: tuple[int, int]) -> tuple[Image, Mask]:
        """Return the photo on the raster that `pixels_to_plane` and `size` define, and the mask of its footprint."""
        valid = rasterize_polygon(apply(np.linalg.inv(pixels_to_plane), self.outline_m), size)
        if not valid.any():
            return np.zeros((*valid.shape, 3), np.uint8), valid
        return resample_image(self._image, project_raster(self._fix.projection, pixels_to_plane, size)), valid
