"""Ground heights on a local plane."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from geoloc.arrays import Array, Points
from geoloc.geometry.grid import Grid
from geoloc.geometry.homography import apply


class Terrain:
    """A digital elevation model: `heights_m` on `grid`."""

    def __init__(self, grid: Grid, heights_m: Array) -> None:
        self.grid, self.heights_m = grid, heights_m

    def __call__(self, points_m: Points) -> Array:
        """Return the bilinearly interpolated heights at `points_m`. Points outside the grid are clamped to its edge."""
        last = np.array(self.heights_m.shape[::-1]) - 1
        pixels = np.clip(apply(self.grid.plane_to_pixels, points_m), 0, last)
        first = np.minimum(pixels.astype(int), last - 1)
        (column, row), (right, down) = first.T, (pixels - first).T
        upper = self.heights_m[row, column] * (1 - right) + self.heights_m[row, column + 1] * right
        lower = self.heights_m[row + 1, column] * (1 - right) + self.heights_m[row + 1, column + 1] * right
        return upper * (1 - down) + lower * down


class StoredTerrain(Terrain):
    """A terrain model in a `.npy` file. Every fix refers to it, so it is pickled as the file's path."""

    def __init__(self, grid: Grid, path: Path) -> None:
        self._path = path.resolve()
        super().__init__(grid, _open_memory_map(self._path, self._path.stat().st_mtime_ns))

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredTerrain, (self.grid, self._path)


@lru_cache(512)  # Each memory map holds a file open, so fixes that are unpickled must share them.
def _open_memory_map(path: Path, modified_ns: int) -> Array:
    return np.asarray(np.load(path, mmap_mode="r"))
