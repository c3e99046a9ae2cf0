"""Coarse rasters on an unbounded north-up lattice of the plane, where seams and gains are computed."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
from numpy.typing import DTypeLike

from geoloc.arrays import Array, Matrix, Points
from geoloc.geometry.homography import UNIT_CORNERS, apply, unit_to_pixels

TILE_CELLS = 64


@dataclass(frozen=True, slots=True)
class Window:
    """A rectangle of cells. Cell (x, y) is centred `x * cell_m` east and `y * cell_m` south of the plane's origin."""

    cell_m: float
    left: int
    top: int
    right: int
    """Exclusive, like `bottom`."""
    bottom: int

    @classmethod
    def from_points(cls, points_m: Points, cell_m: float) -> Window:
        """Return the smallest window that contains `points_m`."""
        cells = np.rint(points_m / (cell_m, -cell_m)).astype(int)
        return cls(cell_m, *cells.min(axis=0).tolist(), *(cells.max(axis=0) + 1).tolist())

    @property
    def size(self) -> tuple[int, int]:
        return self.right - self.left, self.bottom - self.top

    @property
    def pixels_to_plane(self) -> Matrix:
        return np.diag([self.cell_m, -self.cell_m, 1]) @ [[1, 0, self.left], [0, 1, self.top], [0, 0, 1]]

    @property
    def corners_m(self) -> Points:
        return apply(self.pixels_to_plane @ unit_to_pixels(*self.size), UNIT_CORNERS)

    def add_margin(self, cells: int) -> Window:
        return Window(self.cell_m, self.left - cells, self.top - cells, self.right + cells, self.bottom + cells)

    def intersect_with(self, other: Window) -> Window:
        """Return the cells in both windows. The result's size is 0 or negative if there are none."""
        left, top = max(self.left, other.left), max(self.top, other.top)
        return Window(self.cell_m, left, top, min(self.right, other.right), min(self.bottom, other.bottom))

    def get_slices(self, inner: Window) -> tuple[slice, slice]:
        """Return the rows and columns of `inner` in an array that covers this window."""
        return np.s_[inner.top - self.top : inner.bottom - self.top, inner.left - self.left : inner.right - self.left]


@dataclass(frozen=True, slots=True)
class Patch:
    """The `values` of the cells in `window`."""

    window: Window
    values: Array

    def read_window(self, window: Window) -> Array:
        """Return a copy of the values in `window`, which are 0 outside this patch."""
        values = np.zeros((*window.size[::-1], *self.values.shape[2:]), self.values.dtype)
        if min((shared := self.window.intersect_with(window)).size) > 0:
            values[window.get_slices(shared)] = self.values[self.window.get_slices(shared)]
        return values

    def crop_to_nonzero(self) -> Patch:
        """Return this mask without its empty rows and columns at each side."""
        x, y, width, height = cv2.boundingRect(self.values.view(np.uint8))
        left, top = self.window.left + x, self.window.top + y
        window = Window(self.window.cell_m, left, top, left + width, top + height)
        return Patch(window, self.read_window(window))

    def resample_to(self, pixels_to_plane: Matrix, size: tuple[int, int]) -> Array:
        """Return the values, interpolated on the raster that `pixels_to_plane` and `size` define."""
        patch_to_raster = np.linalg.solve(pixels_to_plane, self.window.pixels_to_plane)
        return cv2.warpAffine(self.values, patch_to_raster[:2], size, borderMode=cv2.BORDER_REPLICATE)


class SparseRaster:
    """Zero-initialised cells with `channel_shape`. Memory follows the area written, not the box around it."""

    def __init__(self, dtype: DTypeLike, channel_shape: tuple[int, ...] = ()) -> None:
        self._dtype, self._channel_shape = dtype, channel_shape
        self._tiles: dict[Window, Array] = defaultdict(
            lambda: np.zeros((TILE_CELLS, TILE_CELLS, *channel_shape), dtype)
        )

    def combine_patch(self, patch: Patch, operation: np.ufunc) -> None:
        """Replace the cells under `patch` by `operation(cells, patch.values)`. A value of 0 must change nothing."""
        for tile, shared in _list_tiles(patch.window):
            if (values := patch.values[patch.window.get_slices(shared)]).any():
                cells = self._tiles[tile][tile.get_slices(shared)]
                operation(cells, values, out=cells)

    def read_window(self, window: Window) -> Array:
        values = np.zeros((*window.size[::-1], *self._channel_shape), self._dtype)
        for tile, shared in _list_tiles(window):
            if tile in self._tiles:
                values[window.get_slices(shared)] = self._tiles[tile][tile.get_slices(shared)]
        return values

    def count_nonzero(self) -> int:
        return sum(map(np.count_nonzero, self._tiles.values()))


def _list_tiles(window: Window) -> Iterator[tuple[Window, Window]]:
    """Yield each tile that intersects `window`, and the intersection."""
    lefts = range(window.left - window.left % TILE_CELLS, window.right, TILE_CELLS)
    for left, top in product(lefts, range(window.top - window.top % TILE_CELLS, window.bottom, TILE_CELLS)):
        tile = Window(window.cell_m, left, top, left + TILE_CELLS, top + TILE_CELLS)
        yield tile, tile.intersect_with(window)
