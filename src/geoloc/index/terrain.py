"""An index's terrain: one patch of heights for each group of sheets, and none for the gaps between them."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from geoloc.arrays import Array, Points
from geoloc.geometry.grid import Grid
from geoloc.geometry.terrain import StoredTerrain
from geoloc.index.cells import CELL_PX
from geoloc.index.checksums import MappedFile, save_array
from geoloc.index.pages import PAGE_PX, compute_coverage_mask

if TYPE_CHECKING:
    from geoloc.inputs.maps.terrain import TerrainModel

SQUARE_PX = 4 * PAGE_PX
"""Sheets in adjacent squares of this side share a patch."""
MAX_SAMPLES = 36e6
"""The maximum number of height samples in one patch."""
MAX_SAMPLE_OVERHEAD = 4
"""A sparsely covered patch is made coarser, so that it stores at most this many samples per needed sample."""


def write_terrain_patches(directory: Path, model: TerrainModel, grid: Grid, boxes_m: Array) -> list[Grid]:
    """Sample `model` under the imagery in `boxes_m`, write the patches into `directory`, and return their grids.

    `grid` is the grid of the finest level.
    """
    grids = []
    groups = cv2.connectedComponentsWithStats(compute_coverage_mask(grid, boxes_m, SQUARE_PX).astype(np.uint8))[2][1:]
    for patch_index, (*squares, square_count) in enumerate(groups.tolist()):
        left, top, width, height = (side * SQUARE_PX for side in squares)
        area = grid.window(left, top, min(width, grid.width - left), min(height, grid.height - top))
        cell_px = max(
            CELL_PX * math.sqrt(max(1, width * height / (MAX_SAMPLE_OVERHEAD * square_count * SQUARE_PX**2))),
            math.sqrt(area.width * area.height / MAX_SAMPLES),
        )
        patch = area.at_resolution(grid.resolution_m * cell_px)
        patch = patch.window(0, 0, max(patch.width, 2), max(patch.height, 2))
        save_array(_get_patch_path(directory, patch_index), model.read(patch, compute_coverage_mask(patch, boxes_m, 1)))
        grids.append(patch)
    return grids


def _get_patch_path(directory: Path, patch_index: int) -> Path:
    return directory / f"terrain{patch_index or ''}.npy"


def open_terrain_patches(directory: Path, grids: list[Grid]) -> StoredTerrain | PatchedTerrain | None:
    """Verify and open the terrain patches in `directory`. Return `None` if `grids` is empty."""
    for patch_index in range(len(grids)):
        MappedFile(_get_patch_path(directory, patch_index)).verify()
    patches = [StoredTerrain(grid, _get_patch_path(directory, patch_index)) for patch_index, grid in enumerate(grids)]
    return PatchedTerrain(patches) if len(patches) > 1 else next(iter(patches), None)


@dataclass(frozen=True)
class PatchedTerrain:
    """A terrain model that consists of several patches."""

    patches: list[StoredTerrain]

    def __call__(self, points_m: Points) -> Array:
        """Return the height of each of `points_m` in the patch that is nearest to it."""
        grids = [patch.grid for patch in self.patches]
        corners_m = np.array([(grid.west_m, grid.north_m) for grid in grids])
        half_sizes_m = np.array([np.multiply((grid.width, grid.height), grid.resolution_m / 2) for grid in grids])
        outside_m = np.abs(points_m[:, None] - (corners_m + half_sizes_m * (1, -1))) - half_sizes_m
        # If one patch lies inside another's rectangle, the smaller patch has the heights for that area.
        nearest = (outside_m.max(axis=2).clip(0) + 1e-9 * half_sizes_m.sum(axis=1)).argmin(axis=1)
        heights_m = np.empty(len(points_m))
        for patch_index in np.unique(nearest):
            heights_m[nearest == patch_index] = self.patches[patch_index](points_m[nearest == patch_index])
        return heights_m
