"""An index directory, opened for searching."""

from pathlib import Path
from tokenize import TokenError

import cv2
import numpy as np
from safetensors import SafetensorError

from geoloc.arrays import Image, Mask
from geoloc.errors import GeolocError
from geoloc.geometry.grid import Grid
from geoloc.geometry.homography import apply, build_translation
from geoloc.index.cells import CELL_PX
from geoloc.index.checksums import DamagedIndexError
from geoloc.index.level import Level, Window
from geoloc.index.manifest import ENCODER, Manifest, get_level_directory
from geoloc.index.terrain import open_terrain_patches
from geoloc.runtime.devices import parse_gpu_index

MAX_WINDOW_CELLS = 1 << 16
"""A larger window is read in halves, to bound memory use."""


class Index:
    """An open index. With `gpu_search`, its nearest-neighbour search runs on the GPU that `device` names."""

    def __init__(self, directory: Path, gpu_search: bool = False, device: str = "auto") -> None:
        self.manifest = manifest = Manifest.read(directory)
        self.grid = manifest.grid
        data_directory = directory / manifest.data_folder
        self.encoder_path = data_directory / ENCODER
        gpu = (parse_gpu_index(device) or 0) if gpu_search else None
        try:
            self.levels = [
                Level(get_level_directory(data_directory, index), grid, gpu)
                for index, grid in enumerate(manifest.grids)
            ]
            """The levels, finest first."""
            self.terrain = open_terrain_patches(data_directory, manifest.terrain_grids)
        except OSError as error:
            raise GeolocError(f"cannot read {error.filename or directory}: {error.strerror}") from error
        except (ValueError, TokenError, SafetensorError) as error:  # A damaged header, in an index without checksums.
            raise DamagedIndexError(directory) from error
        self.resolutions_m = [level.grid.resolution_m for level in self.levels]
        self.area_m2 = manifest.tiles[0] * (CELL_PX * self.grid.resolution_m) ** 2

    def read(self, grid: Grid) -> tuple[Image, Mask]:
        """Return the imagery resampled to `grid`, which must be on the index's plane, and its validity mask."""
        fine_enough = [level for level in self.levels if level.grid.resolution_m <= grid.resolution_m]
        level = fine_enough[-1] if fine_enough else self.levels[0]
        grid_to_level = level.grid.plane_to_pixels @ grid.pixels_to_plane
        window = Window.from_points(apply(grid_to_level, np.array([[0, 0], [grid.width, grid.height]])), margin=1)
        if not level.has_imagery(window):
            return np.zeros((grid.height, grid.width, 3), np.uint8), np.zeros((grid.height, grid.width), bool)
        if window.width * window.height > MAX_WINDOW_CELLS and max(grid.width, grid.height) > 1:
            return self._read_in_halves(grid)
        grid_to_window = (build_translation(*-np.array(window.in_pixels[:2])) @ grid_to_level)[:2]
        image, mask = (
            cv2.warpAffine(
                layer.view(np.uint8),
                grid_to_window,
                (grid.width, grid.height),
                flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR,
            )
            for layer in level.read_image(window)
        )
        return image, mask > 0

    def _read_in_halves(self, grid: Grid) -> tuple[Image, Mask]:
        axis = int(grid.width > grid.height)
        x, y = (grid.width // 2, 0) if axis else (0, grid.height // 2)
        halves = (
            grid.window(0, 0, x or grid.width, y or grid.height),
            grid.window(x, y, grid.width - x, grid.height - y),
        )
        images, masks = zip(*map(self.read, halves), strict=True)
        return np.concatenate(images, axis), np.concatenate(masks, axis)
