"""Rectifies a frame: warps it onto flat ground, north up, at a map's resolution."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from geoloc.arrays import Image, Mask, Matrix, Points
from geoloc.geometry.homography import (
    apply,
    build_translation,
    compute_ground_outline,
    compute_jacobian,
    unit_to_pixels,
)

MAX_DEPTH_RATIO = 2.0
"""An oblique frame is used up to this multiple of its near edge's depth. Beyond it, blur and relief dominate."""
SIZE_STEP_PX = 16
"""The encoder's coarsest stride."""
MAX_TRIMMED_AREA_RATIO = 1.25
"""The maximum area of a trimmed view relative to its footprint. The view still contains 90 % of the footprint."""


@dataclass(frozen=True)
class Footprint:
    """An estimate of a frame's homography onto the ground, and of the camera's horizontal position."""

    unit_to_plane: Matrix
    camera_m: Points

    def apply_transform(self, plane_to_plane: Matrix) -> Footprint:
        """Return this footprint transformed by the homography `plane_to_plane`."""
        return Footprint(plane_to_plane @ self.unit_to_plane, apply(plane_to_plane, self.camera_m))

    @cached_property
    def outline(self) -> Points:
        """The polygon of the unit square that is used, up to `MAX_DEPTH_RATIO`."""
        return compute_ground_outline(self.unit_to_plane, MAX_DEPTH_RATIO)

    @cached_property
    def outline_m(self) -> Points:
        return apply(self.unit_to_plane, self.outline)

    @cached_property
    def area_m2(self) -> float:
        outline_m = self.outline_m
        return float(cv2.contourArea((outline_m - outline_m[0]).astype(np.float32))) if len(outline_m) > 2 else 0.0


@dataclass(frozen=True)
class View:
    """A rectified frame."""

    image: Image
    mask: Mask
    unit_to_view: Matrix
    outline_px: Points
    footprint: Footprint
    corner_px: Points
    """The position of the first pixel in the target raster. It is a multiple of half of `SIZE_STEP_PX`."""

    @cached_property
    def view_to_unit(self) -> Matrix:
        return np.linalg.inv(self.unit_to_view)

    def compute_footprint(self, view_to_plane: Matrix) -> Footprint:
        """Return the frame's footprint if the view's pixels lie on the plane as `view_to_plane` says."""
        return self.footprint.apply_transform(
            view_to_plane @ self.unit_to_view @ np.linalg.inv(self.footprint.unit_to_plane)
        )


class Rectifier:
    """Rectifies one image, and caches its image pyramid."""

    def __init__(self, image: Image) -> None:
        self._pyramid = [image]

    def rectify_view(
        self, footprint: Footprint, resolution_m: float, trimmed: bool = False, origin_m: tuple[float, float] = (0, 0)
    ) -> View:
        """Return the image warped to `footprint`, on the pixels of a raster whose north-west corner is `origin_m`.

        A rotated frame can fill as little as half of its bounding box. `trimmed` cuts off its corners to save work.
        """
        outline = footprint.outline
        to_raster = np.diag([1 / resolution_m, -1 / resolution_m, 1]) @ build_translation(-origin_m[0], -origin_m[1])
        unit_to_raster = build_translation(-0.5, -0.5) @ to_raster @ footprint.unit_to_plane
        outline_px = apply(unit_to_raster, outline)
        low, high = outline_px.min(axis=0), outline_px.max(axis=0)
        kept_fraction = (
            min(MAX_TRIMMED_AREA_RATIO * footprint.area_m2 / resolution_m**2 / np.prod(high - low), 1) if trimmed else 1
        )
        steps = np.round((high - low) * kept_fraction**0.5 / SIZE_STEP_PX) + (not trimmed)
        size = np.maximum(steps, 1).astype(int) * SIZE_STEP_PX
        centre_px = kept_fraction * (low + high) / 2 + (1 - kept_fraction) * outline_px.mean(axis=0)
        corner_px = np.round((2 * centre_px + 1 - size) / SIZE_STEP_PX).astype(int) * (SIZE_STEP_PX // 2)
        unit_to_view, outline_px = build_translation(*-corner_px) @ unit_to_raster, outline_px - corner_px
        source = self._select_pyramid_level(compute_jacobian(unit_to_view, outline.mean(axis=0)))
        source_to_view = unit_to_view @ np.linalg.inv(unit_to_pixels(source.shape[1], source.shape[0]))
        image = cv2.warpPerspective(source, source_to_view, size.tolist(), borderMode=cv2.BORDER_REPLICATE)
        mask = np.zeros(image.shape[:2], np.uint8)
        cv2.fillConvexPoly(mask, np.round(outline_px).astype(np.int32), 1)
        return View(image, mask.view(bool), unit_to_view, outline_px, footprint, corner_px)

    def _select_pyramid_level(self, unit_to_view: Matrix) -> Image:
        """Return the smallest pyramid level that is about as fine as the view, so warping neither blurs nor aliases."""
        pixel_count = self._pyramid[0].shape[0] * self._pyramid[0].shape[1]
        depth = max(0, math.floor(math.log(pixel_count / abs(np.linalg.det(unit_to_view)), 4) + 0.15))
        while len(self._pyramid) <= depth:
            rows, columns = self._pyramid[-1].shape[:2]
            half_size = (columns + 1) // 2, (rows + 1) // 2
            # At a scale of exactly 1/2, INTER_LINEAR equals INTER_AREA. For odd sizes it is much faster.
            self._pyramid.append(cv2.resize(self._pyramid[-1], half_size, interpolation=cv2.INTER_LINEAR))
        return self._pyramid[depth]
