"""Resampling of one source onto a window.

A box filter averages whole blocks of source pixels, a small blur covers the rest of the reduction, and cubic
interpolation applies the geometry. The blocks are aligned to the source's origin, so that adjacent windows agree.
Pixels are RGBA with premultiplied alpha, so that nodata never bleeds into data.
"""

import cv2
import numpy as np
from rasterio.windows import Window

from geoloc.arrays import Array
from geoloc.geometry.grid import Grid
from geoloc.inputs.maps.georeference import densify_lattice
from geoloc.inputs.maps.sources import Overview, Source

OPAQUE = 200
"""The alpha of a fully valid pixel. It leaves headroom in a byte for cubic overshoot at an edge."""
MARGIN_PX = 4
"""The combined support of the blur and the cubic kernel."""
STRIP_PIXELS = 1 << 22
"""The number of source pixels that are in memory at once."""
MAX_DOUBLED_REDUCTION = 1.25
"""Up to this, cubic doubling and a linear remap nearly equal a cubic remap, in a third of the time."""
REDUCTION_TOLERANCE = 1.01
"""A reduction of 1.99 is treated as 2, which is faster."""


def warp_source(source: Source, window: Grid) -> Array | None:
    """Return `source` resampled to `window` as premultiplied RGBA, or `None` if it has no data there."""
    georeference = source.georeference
    reduction = window.resolution_m / georeference.pixel_size_m
    with source.open(reduction.min() * REDUCTION_TOLERANCE) as level:
        size = np.array([level.width, level.height])
        overview_scale = size / (georeference.width, georeference.height)
        block = np.maximum(reduction * overview_scale * REDUCTION_TOLERANCE, 1).astype(int)
        lattice = georeference.compute_lattice(window) * overview_scale / block
        first = np.maximum(np.floor(lattice.min(axis=(0, 1))) - MARGIN_PX, 0).astype(int)
        last = np.minimum(np.ceil(lattice.max(axis=(0, 1))) + MARGIN_PX, np.ceil(size / block)).astype(int)
        if (last <= first).any():
            return None
        patch = _read_blocks(level, first, last, block)
    if not patch.any():
        return None
    remaining = reduction * overview_scale / block
    patch = _antialias_patch(patch, remaining)
    if remaining.max() > MAX_DOUBLED_REDUCTION:
        return cv2.remap(patch, densify_lattice(lattice - first, window), None, cv2.INTER_CUBIC)
    doubled = cv2.resize(patch, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    return cv2.remap(doubled, densify_lattice(2 * (lattice - first), window), None, cv2.INTER_LINEAR)


def _read_blocks(level: Overview, first: Array, last: Array, block: Array) -> Array:
    """Return the mean of each `block` of pixels from block index `first` up to `last`, reading in strips."""
    (left, top), (right, bottom) = (first * block).tolist(), (last * block).tolist()
    block_width, block_height = block.tolist()
    strip_height = max(STRIP_PIXELS // ((right - left) * block_height), 1) * block_height
    strips = []
    for row in range(top, bottom, strip_height):
        width, height = right - left, min(strip_height, bottom - row)
        inside = Window(left, row, min(width, level.width - left), min(height, level.height - row))
        image, valid = level.read(inside)
        rgba = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
        rgba[..., 3] = OPAQUE
        if not valid.all():
            rgba = cv2.copyTo(rgba, valid.view(np.uint8))
        if valid.shape != (height, width):
            rgba = cv2.copyMakeBorder(rgba, 0, height - inside.height, 0, width - inside.width, cv2.BORDER_CONSTANT)
        strips.append(cv2.resize(rgba, (width // block_width, height // block_height), interpolation=cv2.INTER_AREA))
    return np.concatenate(strips)


def _antialias_patch(patch: Array, reduction: Array) -> Array:
    """Low-pass filter `patch` for downsampling by the x and y factors `reduction`, each under 2."""
    if reduction.max() <= REDUCTION_TOLERANCE:
        return patch
    # A box of width r has variance r² / 12, of which the pixel has 1 / 12; a half more offsets the cubic's sharpening.
    side_weights = np.maximum(reduction**2 - 1, 0) / 16
    return cv2.sepFilter2D(patch, -1, *(np.array([weight, 1 - 2 * weight, weight]) for weight in side_weights))
