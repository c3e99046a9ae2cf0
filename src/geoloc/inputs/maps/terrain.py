"""Ground heights from a terrain model."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pyproj
from rasterio.enums import Resampling
from rasterio.fill import fillnodata
from rasterio.io import DatasetReader
from rasterio.windows import Window

from geoloc.arrays import Array, Mask
from geoloc.errors import GeolocError
from geoloc.geometry.grid import Grid
from geoloc.geometry.homography import apply
from geoloc.inputs.maps.fill_values import find_zero_fill
from geoloc.inputs.maps.gcj02 import is_gcj02
from geoloc.inputs.maps.georeference import Georeference, densify_lattice
from geoloc.inputs.maps.height_units import HEIGHT_UNITS, UNIT_ADVICE, check_slopes, read_height_unit_m
from geoloc.inputs.maps.rasters import get_thumbnail_shape, open_raster
from geoloc.inputs.maps.sheets import SheetFinder

TERRAIN_SUFFIXES = {".tif", ".tiff", ".img", ".jp2", ".gpkg", ".asc", ".xyz", ".hgt", ".dem", ".bil", ".flt"}
TERRAIN_SUFFIXES |= {".dt0", ".dt1", ".dt2"}
MIN_COVERAGE = 0.7
"""The minimum fraction of the map that must have heights. The rest is interpolated."""
HEIGHT_RANGE_M = (-500, 9000)
"""From the Dead Sea to Everest. Any other height is an untagged nodata value."""
MAX_NODATA_VALUES = 8
"""More distinct values than this above `HEIGHT_RANGE_M` indicate heights in a smaller unit."""
BLOCK_PX = 1024


@dataclass(frozen=True)
class HeightFile:
    """One raster of a terrain model."""

    path: Path
    georeference: Georeference
    unit_m: float | None
    """The height unit in metres, or `None` if it is not stated, in which case 1 is assumed."""


@dataclass(frozen=True)
class TerrainModel:
    """A mosaic of height rasters. `name` identifies it in error messages."""

    name: Path
    files: list[HeightFile]
    """The rasters, finest first."""

    @property
    def unit_stated(self) -> bool:
        return all(file.unit_m for file in self.files)

    def read(self, grid: Grid, needed: Mask | None = None) -> Array:
        """Return float32 heights in metres on `grid`, with holes interpolated.

        Raise if under `MIN_COVERAGE` of the pixels in the mask `needed` have a height.
        """
        total, weight = np.zeros((2, grid.height, grid.width), np.float32)
        for file in self.files:
            _accumulate_heights(file, grid, total, weight)
        known = weight >= 0.5
        if (fraction := known[needed].mean()) < MIN_COVERAGE:
            raise GeolocError(
                f"{self.name} has heights for only {fraction:.0%} of the map, and the rest is outside it, "
                "nodata or filled with 0; give one that covers the map"
            )
        heights_m = np.divide(total, weight, out=total, where=known)
        if not known.all():
            heights_m = fillnodata(heights_m, known, max_search_distance=grid.width + grid.height)
        if not self.unit_stated:
            check_slopes(self.name, heights_m, known, grid.resolution_m)
        return heights_m


def open_terrain(
    paths: Sequence[Path], crs: str | None = None, unit: str | None = None, scratch: Path | None = None
) -> TerrainModel:
    """Open files, directories or zips as one model. `crs` applies to files without one; `unit` overrides theirs."""
    if unit and unit not in HEIGHT_UNITS:
        raise GeolocError(f"there is no unit of height called {unit}; choose from {', '.join(HEIGHT_UNITS)}")
    # The GCJ-02 offset belongs to web imagery, and not to terrain models.
    finder, files = SheetFinder(TERRAIN_SUFFIXES, None if is_gcj02(crs) else crs, scratch, is_terrain_model), []
    for path, georeference in (sheet for input_path in paths for sheet in finder.find(input_path).items()):
        if not is_terrain_model(path):
            raise GeolocError(f"{path} is an image, not a terrain model; give a raster with one band of heights")
        with open_raster(path) as dataset:
            unit_m = HEIGHT_UNITS[unit] if unit else read_height_unit_m(dataset, pyproj.CRS(georeference.crs))
        if unit_m is None and "foot" in pyproj.CRS(georeference.crs).axis_info[0].unit_name.lower():
            raise GeolocError(f"{path} has its coordinates in feet, and no unit for its heights; {UNIT_ADVICE}")
        files.append(HeightFile(path, georeference, unit_m))
    files.sort(key=lambda file: float(f"{file.georeference.resolution_m:.2g}"))
    if unstated := [file.path for file in files if file.unit_m is None]:
        logging.getLogger(__name__).warning("%s states no unit, so metres are assumed; %s", unstated[0], UNIT_ADVICE)
    return TerrainModel(paths[0], files)


def is_terrain_model(path: Path) -> bool:
    """Return whether the raster at `path` has a single band that can hold heights."""
    with open_raster(path) as dataset:
        return bool(dataset.count == 1 and (dataset.dtypes[0] != "uint8" or dataset.scales[0] != 1))


def _accumulate_heights(file: HeightFile, grid: Grid, total: Array, weight: Array) -> None:
    """Add the weighted heights of `file` to `total` and `weight`, up to a total weight of 1 for each pixel."""
    outline_px = apply(grid.plane_to_pixels, file.georeference.project_outline_m(grid.plane))
    if not np.isfinite(outline_px).all() or np.ptp(file.georeference.outline_lon_lat[:, 0]) > 90:
        outline_px = np.array([[0, 0], [grid.width, grid.height]])  # The plane cannot represent a continent's outline.
    margin_px = file.georeference.pixel_size_m.max() / grid.resolution_m + 1
    (left, top), (right, bottom) = (
        np.clip(corner, 0, (grid.width, grid.height)).astype(int).tolist()
        for corner in (outline_px.min(axis=0) - margin_px, outline_px.max(axis=0) + margin_px + 1)
    )
    for row, column in product(range(top, bottom, BLOCK_PX), range(left, right, BLOCK_PX)):
        part = np.s_[row : min(row + BLOCK_PX, bottom), column : min(column + BLOCK_PX, right)]
        with open_raster(file.path) as dataset:
            values, known = _sample_heights(dataset, file, grid.window(column, row, *total[part].shape[::-1]))
        fraction = ((1 - weight[part]) / known.clip(1e-6)).clip(max=1)
        total[part] += values * fraction
        weight[part] += known * fraction


def _sample_heights(dataset: DatasetReader, file: HeightFile, grid: Grid) -> Sequence[Array]:
    """Return the weighted bilinear heights of `file` on `grid`, and their weights. A finer raster is decimated."""
    lattice = file.georeference.compute_lattice(grid)
    step = max(int(grid.resolution_m / file.georeference.pixel_size_m.max()), 1)
    first = np.maximum(np.floor(lattice.min(axis=(0, 1))) - step, 0)
    size = np.minimum(np.ceil(lattice.max(axis=(0, 1))) + step, (dataset.width, dataset.height)) - first
    if not (size > 0).all():
        return list(np.zeros((2, grid.height, grid.width), np.float32))
    shape = tuple(math.ceil(side / step) for side in size[::-1])
    heights_m = _read_heights_m(dataset, file, window=Window(*first, *size), out_shape=shape)
    if len(too_high := np.unique(heights_m[heights_m > HEIGHT_RANGE_M[1]])) > MAX_NODATA_VALUES:
        raise GeolocError(f"{file.path} would have ground at {np.median(too_high):,.0f} m; {UNIT_ADVICE}")
    known = (heights_m > HEIGHT_RANGE_M[0]) & (heights_m < HEIGHT_RANGE_M[1])
    if heights_m[known].any():
        known &= ~find_zero_fill(np.where(known, heights_m, np.nan))
    elif known.any():  # The window is all 0, so only the rest of the file can tell a fill from the sea.
        known &= not find_zero_fill(_read_heights_m(dataset, file, out_shape=get_thumbnail_shape(dataset))).any()
    weighted = np.dstack([np.where(known, heights_m, 0), known]).astype(np.float32)
    lookup = densify_lattice((lattice - first) * shape[::-1] / size, grid)
    return cv2.split(cv2.remap(weighted, lookup, None, cv2.INTER_LINEAR))


def _read_heights_m(dataset: DatasetReader, file: HeightFile, **region: object) -> Array:
    """Return the heights in `region` of `dataset`, with NaN for tagged nodata."""
    # Nearest, since an average would blend untagged nodata into heights that look real.
    values = dataset.read(1, masked=True, resampling=Resampling.nearest, **region).astype(float).filled(np.nan)
    return np.asarray((values * dataset.scales[0] + dataset.offsets[0]) * (file.unit_m or 1))
