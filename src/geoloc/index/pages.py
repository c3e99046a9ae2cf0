"""Square pages of cells. A level stores only the pages that have imagery, so gaps do not add to its size."""

from collections.abc import Iterator

import numpy as np

from geoloc.arrays import Array, Mask
from geoloc.geometry.grid import Grid
from geoloc.index.cells import CELL_PX

PAGE_CELLS = 32
PAGE_PX = PAGE_CELLS * CELL_PX


class Pages:
    """A spatial index of a level's pages."""

    def __init__(self, positions: Array) -> None:
        """Index `positions`, which has the column and row of each page, in pages."""
        self.positions = positions
        self._by_row = np.argsort(positions[:, 1], kind="stable")
        self._rows = positions[self._by_row, 1]

    def find_intersecting(self, column: int, row: int, width: int, height: int) -> Iterator[tuple[int, int, int]]:
        """Yield the index of each page that intersects a rectangle of cells, and its column and row offset in it."""
        first, last = self._rows.searchsorted((row // PAGE_CELLS, -(-(row + height) // PAGE_CELLS)))
        page_indices = self._by_row[first:last]
        for page_index, (x, y) in zip(
            page_indices.tolist(), (self.positions[page_indices] * PAGE_CELLS).tolist(), strict=True
        ):
            if column - PAGE_CELLS < x < column + width:
                yield page_index, x - column, y - row


def compute_coverage_mask(grid: Grid, boxes_m: Array, side_px: int) -> Mask:
    """Return a mask of the squares of `side_px` on `grid` that intersect `boxes_m` (west, south, east, north)."""
    squares = np.zeros((-(-grid.height // side_px), -(-grid.width // side_px)), bool)
    boxes = (boxes_m[:, [0, 3, 2, 1]] - (grid.west_m, grid.north_m) * 2) * (1, -1, 1, -1) / grid.resolution_m / side_px
    for left, top, right, bottom in np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).clip(0).astype(int):
        squares[top:bottom, left:right] = True
    return squares


def paste_array(target: Array, source: Array, column: int, row: int) -> None:
    """Copy `source` into `target` with its first element at `column` and `row`, clipped to `target`."""
    left, top = max(column, 0), max(row, 0)
    right, bottom = min(column + source.shape[1], target.shape[1]), min(row + source.shape[0], target.shape[0])
    if right > left and bottom > top:
        target[top:bottom, left:right] = source[top - row : bottom - row, left - column : right - column]


def compute_cell_ids(positions: Array, valid: Array, columns: int) -> Array:
    """Return the row-major ids of the `valid` cells of the pages at `positions`, in a level of `columns` columns."""
    page_indices, y, x = np.nonzero(valid)
    corners = positions[page_indices] * PAGE_CELLS
    return (corners[:, 1] + y) * columns + corners[:, 0] + x
