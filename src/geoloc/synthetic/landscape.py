"""An unbounded procedural landscape for demonstrations and tests. It shows no real place."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from rasterio.windows import Window

from geoloc.arrays import Array, Image, Mask, Points
from geoloc.errors import GeolocError
from geoloc.geometry.geodesy import LocalPlane
from geoloc.geometry.grid import Grid
from geoloc.geometry.homography import transform_points
from geoloc.synthetic.noise import sample_smooth_noise
from geoloc.synthetic.rasterise import render_window
from geoloc.synthetic.rasters import create_geotiff
from geoloc.synthetic.seasons import SEASONS, get_season

__all__ = ["SEASONS", "Landscape"]

# In the open Atlantic, so that nobody takes a result for a real place.
ORIGIN = LocalPlane(45.0, -30.0)
# Rasterising widens roads and roofs by a pixel, so coarser images are downscaled from this resolution.
MAX_RENDER_RESOLUTION_M = 1.0
WINDOW_PX = 512
HILL_SPACING_M = 900


@dataclass(frozen=True)
class Landscape:
    """A procedural landscape. For one `seed`, every window shows the same ground at every resolution."""

    seed: int = 0
    plane: LocalPlane = ORIGIN

    def grid(self, width_m: float, height_m: float, resolution_m: float) -> Grid:
        """Return a grid of `width_m` × `height_m`, centred on the plane's origin."""
        if not all(0 < length < math.inf for length in (width_m, height_m, resolution_m)):
            raise GeolocError(
                f"{width_m} × {height_m} m at {resolution_m} m/px is not a valid area; all three must be above 0"
            )
        width, height = (max(1, round(side / resolution_m)) for side in (width_m, height_m))
        return Grid(self.plane, resolution_m, -width * resolution_m / 2, height * resolution_m / 2, width, height)

    def render(self, grid: Grid, season: str = "summer") -> Image:
        """Return the RGB image of `grid` in `season`."""
        self._check_plane(grid)
        season_style, factor = get_season(season), math.ceil(grid.resolution_m / MAX_RENDER_RESOLUTION_M)
        image = np.empty((grid.height, grid.width, 3), np.uint8)
        for window, subgrid in _split_into_windows(grid, max(1, WINDOW_PX // factor)):
            rendered = render_window(subgrid.change_resolution(grid.resolution_m / factor), self.seed, season_style)
            image[window.toslices()] = cv2.resize(
                rendered, (subgrid.width, subgrid.height), interpolation=cv2.INTER_AREA
            )
        return image

    def read(self, grid: Grid, season: str = "summer") -> tuple[Image, Mask]:
        """Return the image of `grid` and an all-true mask, with the interface of `Map.read`."""
        return self.render(grid, season), np.ones((grid.height, grid.width), bool)

    def reader(self, season: str) -> Callable[[Grid], tuple[Image, Mask]]:
        """Return `read` bound to `season`, for `simulate_frame`."""
        return partial(self.read, season=season)

    def compute_heights(self, points_m: Points, relief_m: float) -> Array:
        """Return the terrain height at `points_m`: smooth hills between 0 and `relief_m`."""
        return relief_m * (1 + np.tanh(0.8 * sample_smooth_noise(points_m, self.seed, "hills", HILL_SPACING_M))) / 2

    def terrain(self, relief_m: float) -> Callable[[Points], Array]:
        """Return `compute_heights` bound to `relief_m`, for `simulate_frame`."""
        return partial(self.compute_heights, relief_m=relief_m)

    def render_heights(self, grid: Grid, relief_m: float) -> Array:
        """Return the float32 terrain height at the centre of each pixel of `grid`."""
        self._check_plane(grid)
        pixels = np.stack(np.meshgrid(np.arange(grid.width), np.arange(grid.height)), axis=-1)
        return self.compute_heights(transform_points(grid.pixels_to_plane, pixels), relief_m).astype(np.float32)

    def write_map(self, path: Path, grid: Grid, season: str = "summer") -> Path:
        """Save an RGB GeoTIFF, window by window."""
        get_season(season)  # Validate before the file is opened.
        return self._write_geotiff(
            path, grid, lambda subgrid: self.render(subgrid, season).transpose(2, 0, 1), 3, "uint8"
        )

    def write_dem(self, path: Path, grid: Grid, relief_m: float) -> Path:
        """Save a GeoTIFF of heights in metres, window by window."""
        return self._write_geotiff(
            path, grid, lambda subgrid: self.render_heights(subgrid, relief_m)[None], 1, "float32"
        )

    def _write_geotiff(
        self, path: Path, grid: Grid, render_bands: Callable[[Grid], Array], band_count: int, dtype: str
    ) -> Path:
        self._check_plane(grid)
        with create_geotiff(
            path, grid, band_count, dtype, compress="zstd", zstd_level=1, predictor=2, bigtiff="if_safer"
        ) as file:
            file.update_tags(TIFFTAG_IMAGEDESCRIPTION=f"Generated by geoloc from seed {self.seed}; not a real place")
            for window, subgrid in _split_into_windows(grid, WINDOW_PX):
                file.write(render_bands(subgrid), window=window)
        return path

    def _check_plane(self, grid: Grid) -> None:
        if grid.plane != self.plane:
            raise GeolocError(f"the grid is on {grid.plane}, not the landscape's {self.plane}; use Landscape.grid")


def _split_into_windows(grid: Grid, side: int) -> Iterator[tuple[Window, Grid]]:
    for row, column in product(range(0, grid.height, side), range(0, grid.width, side)):
        extent = column, row, min(side, grid.width - column), min(side, grid.height - row)
        yield Window(*extent), grid.select_window(*extent)
