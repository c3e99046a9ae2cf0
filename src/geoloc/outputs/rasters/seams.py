"""Chooses seams by graph cuts between neighbouring photos, so that they run where the two look alike."""

from collections.abc import Callable, Iterator, Sequence

import cv2
import numpy as np

from geoloc.arrays import Image
from geoloc.outputs.rasters.lattice import Patch

MARGIN_CELLS = 2
"""Around an overlap, these cells tie each side of the cut to its photo."""
DIFFERENCE_SIGMA_CELLS = 1.5
"""Blurring the difference keeps a seam clear of a mismatch by the width of its feathering."""
MAX_DIFFERENCE = 200
"""In grey levels, summed over the channels. A cut then costs less than OpenCV's penalty for leaving the overlap."""


def cut_seams(regions: Sequence[Patch], read_image: Callable[[int], Patch]) -> None:
    """Remove cells from the masks `regions`, in place, until each cell is in exactly one.

    `read_image` returns the orthorectified and compensated image for a region's index.
    """
    finder = cv2.detail.GraphCutSeamFinder("COST_COLOR")
    for pair in _find_neighbours(regions):
        first, second = regions[pair[0]], regions[pair[1]]
        overlap = Patch(first.window, first.values & second.read_window(first.window))
        if not overlap.values.any():
            continue
        window = overlap.crop_to_nonzero().window.add_margin(MARGIN_CELLS)
        costs = _compute_cost_image(*(read_image(index).read_window(window) for index in pair))
        masks = [cv2.UMat(region.read_window(window) * np.uint8(255)) for region in (first, second)]
        masks = finder.find([costs, np.zeros_like(costs)], [(0, 0), (0, 0)], masks)
        for region, mask in zip((first, second), masks, strict=True):
            region.values[Patch(window, mask.get() == 0).read_window(region.window)] = False


def _find_neighbours(regions: Sequence[Patch]) -> Iterator[tuple[int, int]]:
    """Yield the indices of each two `regions` whose windows intersect."""
    starts = np.array([(region.window.left, region.window.top) for region in regions])
    ends = np.array([(region.window.right, region.window.bottom) for region in regions])
    for index in range(len(regions)):
        intersects = ((starts[:index] < ends[index]) & (ends[:index] > starts[index])).all(axis=1)
        yield from ((other, index) for other in np.flatnonzero(intersects).tolist())


def _compute_cost_image(first: Image, second: Image) -> Image:
    """Return an image whose squared norm, which OpenCV takes as the cost of a cut, is the images' difference."""
    difference = cv2.absdiff(first, second).sum(axis=2, dtype=np.float32)
    blurred = cv2.GaussianBlur(difference, None, DIFFERENCE_SIGMA_CELLS).clip(0, MAX_DIFFERENCE)
    return cv2.merge([np.sqrt(blurred / 3)] * 3)
