"""The map that a baseline searches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import cv2
import numpy as np

from geoloc.arrays import Image, Mask
from geoloc.geometry.grid import Grid
from geoloc.geometry.rectify import Footprint

BLOCK_PX, MARGIN_PX = 1024, 64
"""A map is processed block by block to bound memory use. The margin provides context at block borders."""
MIN_SIDE_PX = 64

type Slices = tuple[slice, slice]


@dataclass(frozen=True, eq=False)
class Area:
    """One level of the map's image pyramid."""

    image: Image
    mask: Mask
    grid: Grid

    @cached_property
    def next_level(self) -> Area:
        """This area at half the width and height."""
        width, height = self.grid.width // 2, self.grid.height // 2
        image, mask = (
            cv2.resize(array[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
            for array in (self.image, self.mask * np.uint8(255))
        )
        grid = replace(self.grid, resolution_m=2 * self.grid.resolution_m, width=width, height=height)
        return Area(image, mask == 255, grid)

    def select_level(self, resolution_m: float) -> Area:
        """Return the pyramid level nearest to `resolution_m`. Levels are cached, so they can serve as cache keys."""
        if resolution_m < math.sqrt(2) * self.grid.resolution_m or min(self.mask.shape) < 2 * MIN_SIDE_PX:
            return self
        return self.next_level.select_level(resolution_m)

    def select_level_for_footprint(self, footprint: Footprint, view_px: float) -> Area:
        """Return the level at which `footprint` covers about `view_px` pixels. The map is never upsampled."""
        return self.select_level(math.sqrt(footprint.area_m2 / view_px))


def iterate_blocks(mask: Mask) -> Iterator[tuple[Slices, Slices]]:
    """Yield, for each block of `mask` that has data, its slices with the margin and its slices within those."""
    for top, left in product(*(range(0, side, BLOCK_PX) for side in mask.shape)):
        if mask[top : top + BLOCK_PX, left : left + BLOCK_PX].any():
            top_margin, left_margin = min(top, MARGIN_PX), min(left, MARGIN_PX)
            outer = np.s_[
                top - top_margin : top + BLOCK_PX + MARGIN_PX, left - left_margin : left + BLOCK_PX + MARGIN_PX
            ]
            yield outer, np.s_[top_margin : top_margin + BLOCK_PX, left_margin : left_margin + BLOCK_PX]
