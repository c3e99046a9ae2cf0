"""Renders the layers of a mosaic on a raster, and merges them: the high band of the blend."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from geoloc.arrays import Image, Mask, Matrix
from geoloc.geometry.homography import apply, build_translation
from geoloc.outputs.images import decode_jpeg, downscale_image
from geoloc.outputs.rasters.layers import Layer
from geoloc.outputs.rasters.orthorectification import NODE_SPACING_PX, resample_image
from geoloc.outputs.rasters.photo import MosaicPhoto

MAX_UNFILTERED_SCALE = 1.3
"""Up to this ratio of pixel sizes, cubic interpolation hardly aliases, and filtering first would only blur."""
JPEG_OPTIONS = [cv2.IMWRITE_JPEG_QUALITY, 96, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
"""Fragments lose much less than the output's own compression does."""
BLEND_WEIGHTS = (np.arange(256, dtype=np.float32) / 255) ** 3 + np.float32(1e-20)
"""The power narrows the feathering, and so any ghost. The offset extends colours under the mask, against ringing."""


@dataclass(frozen=True)
class Fragment:
    """The compressed part of a layer whose top left corner is at (`left`, `top`) in a raster."""

    left: int
    top: int
    jpeg: bytes
    weights_png: bytes
    """The 8-bit weights, which are 0 exactly where the photo has no data."""


def read_scaled_image(photo: MosaicPhoto, resolution_m: float) -> Image:
    """Return the image of `photo`, with no more detail than pixels of `resolution_m` can hold."""
    side_px = max(round(max(photo.size) * photo.resolution_m / resolution_m), 1)
    image = photo.read_image(side_px)
    return downscale_image(image, side_px) if max(image.shape[:2]) > MAX_UNFILTERED_SCALE * side_px else image


def render_fragment(
    photo: MosaicPhoto, image: Image, layer: Layer, pixels_to_plane: Matrix, size: tuple[int, int]
) -> Fragment | None:
    """Return the part of `layer` on the raster that `pixels_to_plane` and `size` define, or None if there is none."""
    corners_px = apply(np.linalg.inv(pixels_to_plane), layer.weights.window.corners_m)
    start = corners_px.min(axis=0).clip(0).astype(int)
    width, height = (np.minimum(corners_px.max(axis=0).astype(int) + 2, size) - start).tolist()
    if min(width, height) <= 0:
        return None
    raster = pixels_to_plane @ build_translation(*start), (width, height)
    if not (weights := layer.weights.resample_to(*raster)).any():
        return None
    points_unit, valid = photo.project_raster(*raster, NODE_SPACING_PX)
    colours = cv2.multiply(resample_image(image, points_unit), layer.gains.resample_to(*raster), dtype=cv2.CV_8U)
    jpeg = bytes(cv2.imencode(".jpg", cv2.cvtColor(colours, cv2.COLOR_RGB2BGR), JPEG_OPTIONS)[1])
    weights_png = bytes(cv2.imencode(".png", np.maximum(weights, 1) * valid)[1])
    return Fragment(int(start[0]), int(start[1]), jpeg, weights_png)


def merge_fragments(fragments: Iterable[Fragment], size: tuple[int, int]) -> tuple[Image, Mask]:
    """Return the weighted mean of `fragments` on a raster of `size`, and its validity mask."""
    image, totals = np.zeros((*size[::-1], 3), np.uint8), np.zeros(size[::-1], np.float32)
    valid = np.zeros(size[::-1], bool)
    for fragment in fragments:
        levels = cv2.imdecode(np.frombuffer(fragment.weights_png, np.uint8), cv2.IMREAD_GRAYSCALE)
        window = np.s_[fragment.top : fragment.top + levels.shape[0], fragment.left : fragment.left + levels.shape[1]]
        weights = cv2.LUT(levels, BLEND_WEIGHTS)
        totals[window] += weights
        fractions = weights / totals[window]
        image[window] = cv2.blendLinear(image[window], decode_jpeg(fragment.jpeg), 1 - fractions, fractions)
        valid[window] |= levels > 0
    return image, valid
