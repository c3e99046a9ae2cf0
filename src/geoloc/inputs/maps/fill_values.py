"""Detection of fill values that a raster does not tag as nodata."""

import cv2
import numpy as np

from geoloc.arrays import Array, Mask

DATA_PERCENTILES = (5, 95)
"""The range of the real values, which ignores those that an overview blends with the fill."""
MIN_LOW_GAP, MIN_HIGH_GAP = 2, 20
"""A fill lies this many data ranges below or above the data. Saturated roofs and clouds lie above it too."""
MIN_FILL_FRACTION = 0.001
"""A rarer extreme value does not affect the contrast stretch."""
MIN_CLIFF_M, MIN_CLIFF_RATIO = 10, 5
"""The step around a zero fill exceeds this height, and this multiple of the terrain's steep steps. A shore does not."""
STEEP_PERCENTILE = 90
MIN_CLIFF_FRACTION = 0.75
"""The fraction of a region's boundary that must be such a step."""


def find_imagery_fills(pixels: Array) -> list[float]:
    """Return the extreme values of `pixels`, as (bands, count), that fill whole pixels and lie far from the rest."""
    fills = []
    for extreme, min_gap in [(np.min, MIN_LOW_GAP), (np.max, MIN_HIGH_GAP)]:
        if not pixels.size:
            break
        value = extreme(pixels)
        is_fill = (pixels == value).all(axis=0)
        others = pixels[:, ~is_fill].astype(float)
        if others.size:
            low, high = np.percentile(others, DATA_PERCENTILES).tolist()
            is_isolated = max(low - float(value), float(value) - high) > min_gap * (high - low)
        else:  # A sheet of a mosaic may be all fill, and radiance is never negative.
            is_isolated = value < 0
        if is_isolated and is_fill.mean() >= MIN_FILL_FRACTION:
            fills.append(float(value))
            pixels = pixels[:, ~is_fill]
    return fills


def find_zero_fill(heights_m: Array) -> Mask:
    """Return the mask of the regions of exactly 0 in `heights_m` that end in a cliff. Unknown heights are NaN."""
    is_zero = heights_m == 0
    if not is_zero.any():
        return np.asarray(is_zero)
    land_m = np.where(is_zero, np.nan, heights_m)
    steps_m = np.concatenate([np.diff(land_m, axis=axis).ravel() for axis in (0, 1)])
    steps_m = np.abs(steps_m[np.isfinite(steps_m)])
    steep_m = float(np.percentile(steps_m, STEEP_PERCENTILE)) if steps_m.size else 0
    region_count, regions = cv2.connectedComponents(is_zero.astype(np.uint8))
    adjacent_regions = cv2.dilate(regions.astype(np.float32), np.ones((3, 3), np.uint8)).astype(int)
    boundary = np.isfinite(land_m) & (adjacent_regions > 0)
    is_cliff = np.abs(land_m[boundary]) > max(MIN_CLIFF_M, MIN_CLIFF_RATIO * steep_m)
    lengths = np.bincount(adjacent_regions[boundary], minlength=region_count)
    cliff_lengths = np.bincount(adjacent_regions[boundary], is_cliff, region_count)
    return np.asarray((cliff_lengths > MIN_CLIFF_FRACTION * lengths)[regions])
