"""One resolution of an index: its imagery, its embeddings in map order, and their search structure."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from safetensors.numpy import load

from geoloc.arrays import Array, Image, Mask, Points
from geoloc.geometry.grid import Grid
from geoloc.geometry.rectify import SIZE_STEP_PX
from geoloc.index.cells import CELL_PX, Cells
from geoloc.index.checksums import MappedArray, MappedFile
from geoloc.index.codes import unpack_codes
from geoloc.index.imagery import open_imagery
from geoloc.index.neighbours import GpuNeighbours, Neighbours
from geoloc.index.pages import PAGE_CELLS, Pages, compute_cell_ids, paste_array
from geoloc.index.whitening import Whitening

CODES, VALID, WHITENING = "embeddings.npy", "valid.npy", "whitening.safetensors"
PAGES, IMAGERY = "pages.npy", "imagery.bin"
BATCH_PAGES = 256


@dataclass(frozen=True)
class Window:
    """A rectangle of a level, in cells. It may extend past the level's edges."""

    column: int
    row: int
    width: int
    height: int

    @classmethod
    def from_points(cls, points_px: Points, margin: int) -> Window:
        """Return the window that contains `points_px` and `margin` more cells, padded to `SIZE_STEP_PX`."""
        first = np.floor(points_px.min(axis=0) / CELL_PX).astype(int) - margin
        last = np.ceil(points_px.max(axis=0) / CELL_PX).astype(int) + margin
        padding = (first - last) % (SIZE_STEP_PX // CELL_PX)
        return cls(*(first - padding // 2).tolist(), *(last - first + padding).tolist())

    @property
    def in_pixels(self) -> tuple[int, int, int, int]:
        return self.column * CELL_PX, self.row * CELL_PX, self.width * CELL_PX, self.height * CELL_PX

    def crop_array(self, cells: Array) -> Array:
        """Return this window of the array `cells`, padded with zeros."""
        part = np.zeros((self.height, self.width, *cells.shape[2:]), cells.dtype)
        paste_array(part, cells, -self.column, -self.row)
        return part


def count_cells(grid: Grid) -> tuple[int, int]:
    """Return the numbers of cell columns and rows of `grid`, each rounded up to an even number."""
    return 2 * -(-grid.width // (2 * CELL_PX)), 2 * -(-grid.height // (2 * CELL_PX))


class Level:
    """One level of an open index. Its files are all mapped on opening, so that a rebuild cannot remove any."""

    def __init__(self, directory: Path, grid: Grid, gpu: int | None = None) -> None:
        self.grid = grid
        self.shape = count_cells(grid)[::-1]
        """Rows and columns of cells."""
        self._codes, self._valid = MappedArray(directory / CODES), MappedArray(directory / VALID)
        table = MappedArray(directory / PAGES)[...] if self._is_paged else _read_format_1_pages(directory)
        self._pages, self._imagery = Pages(table[:, :2]), open_imagery(MappedFile(directory / IMAGERY), table[:, 2:])
        self.whitening = Whitening(**load(MappedFile(directory / WHITENING).verify().tobytes()))
        self._neighbours = (
            Neighbours(directory)
            if gpu is None
            else GpuNeighbours(gpu, 2 * self._codes.array.shape[-1], self._iterate_cells())
        )

    @cached_property
    def valid(self) -> Mask:
        """The validity mask of all cells, including the gaps between pages."""
        return self._read_window(self._valid, Window(0, 0, *self.shape[::-1]))

    def has_imagery(self, window: Window) -> bool:
        """Return whether any stored page intersects `window`."""
        return any(self._find_pages(window))

    def read_cells(self, window: Window) -> Cells:
        """Return the embeddings in `window`, with zeros where there is no imagery."""
        vectors, valid = unpack_codes(self._read_window(self._codes, window)), self._read_window(self._valid, window)
        vectors[~valid] = 0
        return Cells(vectors, valid)

    def find_nearest_cells(self, queries: Array, count: int, probes: int) -> Array:
        """Return the column and row of each query's nearest cells, as a (queries, count, 2) array.

        They are sorted by distance and padded with -1. `probes` is the number of inverted lists to scan.
        """
        ids = self._neighbours.search(np.ascontiguousarray(queries, np.float32), count, probes)
        return np.where(ids[..., None] < 0, -1, np.stack(np.divmod(ids, self.shape[1])[::-1], axis=-1))

    def read_image(self, window: Window) -> tuple[Image, Mask]:
        """Return the RGB imagery in `window`, and its validity mask."""
        width, height = window.in_pixels[2:]
        image = np.zeros((height, width, 3), np.uint8)
        for page_index, column, row in self._find_pages(window):
            paste_array(image, self._imagery(page_index), column * CELL_PX, row * CELL_PX)
        valid = self._read_window(self._valid, window).view(np.uint8)
        return image, cv2.resize(valid, (width, height), interpolation=cv2.INTER_NEAREST).view(bool)

    def _iterate_cells(self) -> Iterator[tuple[Array, Array]]:
        """Yield the embeddings and ids of all valid cells, in batches."""
        for start in range(0, len(self._pages.positions), BATCH_PAGES):
            positions = self._pages.positions[start : start + BATCH_PAGES]
            windows = [Window(x, y, PAGE_CELLS, PAGE_CELLS) for x, y in (positions * PAGE_CELLS).tolist()]
            codes, valid = (
                np.stack([self._read_window(stored, window) for window in windows])
                for stored in (self._codes, self._valid)
            )
            yield unpack_codes(codes[valid]), compute_cell_ids(positions, valid, self.shape[1])

    @property
    def _is_paged(self) -> bool:
        """Whether the arrays are stored by page. Format 1 stores the level's whole rectangle."""
        return self._valid.array.ndim == 3

    def _find_pages(self, window: Window) -> Iterator[tuple[int, int, int]]:
        return self._pages.find_intersecting(window.column, window.row, window.width, window.height)

    def _read_page(self, stored: MappedArray, page_index: int) -> Array:
        if self._is_paged:
            return stored[page_index]
        column, row = self._pages.positions[page_index] * PAGE_CELLS
        return stored.array[row : row + PAGE_CELLS, column : column + PAGE_CELLS]

    def _read_window(self, stored: MappedArray, window: Window) -> Array:
        """Return `window` of the per-cell array `stored`, with zeros where there is no page."""
        channels = stored.array.shape[self._valid.array.ndim :]
        part = np.zeros((window.height, window.width, *channels), stored.array.dtype)
        for page_index, column, row in self._find_pages(window):
            paste_array(part, self._read_page(stored, page_index), column, row)
        return part


def _read_format_1_pages(directory: Path) -> Array:
    """Return the page table of a format 1 level, in the layout of `pages.npy`."""
    spans = np.load(directory / "imagery.npy")
    stored = spans[..., 1] > 0
    return np.column_stack([np.argwhere(stored)[:, ::-1], spans[stored]])
