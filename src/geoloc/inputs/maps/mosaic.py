"""Georeferenced imagery, read window by window onto a local plane."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from geoloc.arrays import Array, Image, Mask, Points
from geoloc.errors import GeolocError
from geoloc.geometry.geodesy import WGS84, LocalPlane
from geoloc.geometry.grid import Grid
from geoloc.geometry.homography import apply
from geoloc.inputs.maps.gcj02 import is_gcj02
from geoloc.inputs.maps.georeference import Georeference
from geoloc.inputs.maps.limits import MAX_RESOLUTION_M, MAX_SIDE_M, MIN_SIDE_M, MIN_SIDE_PX, RESOLUTION_TOLERANCE
from geoloc.inputs.maps.resampling import OPAQUE, warp_source
from geoloc.inputs.maps.sheets import SheetFinder
from geoloc.inputs.maps.sources import MAP_SUFFIXES, Source, inspect_files, is_imagery, select_imagery
from geoloc.inputs.maps.tile_database import open_tile_database
from geoloc.inputs.maps.tile_directory import open_tile_directory
from geoloc.inputs.maps.tile_levels import TileLevel

BLOCK_PX = 2560
"""Larger windows are read in parts, to bound the working memory."""


@dataclass(frozen=True, eq=False)
class Map:
    """Imagery from one or more sources. It can be pickled, and holds no file open."""

    grid: Grid
    """A grid that covers every source, at the ground resolution of the finest."""
    sources: tuple[Source, ...]
    """The sources, finest first. Where they overlap, the first with data is used."""
    outlines_m: Array
    """The (sources, points, 2) outlines of the sources, on the grid's plane."""

    @cached_property
    def boxes_m(self) -> Array:
        """The west, south, east and north of each part that may have imagery."""
        return np.vstack(
            [source.georeference.project_boxes_m(self.grid.plane, source.boxes_px) for source in self.sources]
        )

    @property
    def georeference_error_m(self) -> float:
        """The largest error of the sources' georeferences, from datum shifts and control points, at 95 %."""
        return max(source.georeference.error_m for source in self.sources)

    def with_grid(self, grid: Grid) -> Map:
        """Return the same imagery on the plane of `grid`. A map opens on a plane at its own centre."""
        outlines_m = np.array([source.georeference.project_outline_m(grid.plane) for source in self.sources])
        return replace(self, grid=grid, outlines_m=outlines_m)

    def read(self, window: Grid) -> tuple[Image, Mask]:
        """Return the imagery resampled to `window`, and its validity mask. Invalid pixels are black."""
        image = np.zeros((window.height, window.width, 3), np.uint8)
        valid = np.zeros((window.height, window.width), bool)
        for row, column in product(range(0, window.height, BLOCK_PX), range(0, window.width, BLOCK_PX)):
            part = np.s_[row : row + BLOCK_PX, column : column + BLOCK_PX]
            image[part], valid[part] = _unpremultiply_alpha(
                self._composite_sources(window.window(column, row, *valid[part].shape[::-1]))
            )
        return image, valid

    def _composite_sources(self, window: Grid) -> Array:
        """Composite the sources on `window`, finest first, as premultiplied RGBA."""
        total = np.zeros((window.height, window.width, 4), np.uint16)
        outlines_px = apply(window.plane_to_pixels, self.outlines_m)
        minima_px = np.maximum(np.floor(outlines_px.min(axis=1)) - 1, 0).astype(int)
        maxima_px = np.minimum(np.ceil(outlines_px.max(axis=1)) + 2, (window.width, window.height)).astype(int)
        for index in np.flatnonzero((maxima_px > minima_px).all(axis=1)):
            (left, top), (right, bottom) = minima_px[index].tolist(), maxima_px[index].tolist()
            part = total[top:bottom, left:right]
            unfilled = part[..., 3] < OPAQUE
            area = window.window(left, top, right - left, bottom - top)
            if unfilled.any() and (rgba := warp_source(self.sources[index], area)) is not None:
                part += cv2.copyTo(rgba, unfilled.view(np.uint8))
        return total


def open_map(
    paths: Sequence[Path], crs: str | None = None, tile_scheme: str | None = None, scratch: Path | None = None
) -> Map:
    """Open files, directories, archives or `z/x/y` tile directories as one map.

    `crs` applies to files that state none, or is `GCJ-02` if all the imagery has that offset.
    Archives are extracted into `scratch`, or else into a temporary directory.
    """
    if not paths:
        raise GeolocError("no map was given; name a GeoTIFF, or a directory of them")
    finder = SheetFinder(MAP_SUFFIXES, None if is_gcj02(crs) else crs, scratch, is_imagery)
    files: dict[Path, Georeference] = {}
    levels: list[TileLevel] = []
    for input_path in paths:
        path = finder.unpack_zip(input_path)
        if directory_levels := open_tile_directory(path, tile_scheme):
            levels += directory_levels
        else:
            files |= finder.find(path, nesting=int(path != input_path))
    files = {path: files[path] for path in select_imagery(list(files), has_other_imagery=bool(levels))}
    for path in list(files):
        if database_levels := open_tile_database(path, files[path].crs, tile_scheme):
            levels += database_levels
            del files[path]
    if is_gcj02(crs):
        files = {path: replace(georeference, is_gcj02=True) for path, georeference in files.items()}
        levels = [replace(level, georeference=replace(level.georeference, is_gcj02=True)) for level in levels]
    grid = _make_covering_grid([*files.items(), *((level.path, level.georeference) for level in levels)])
    sources: list[Source] = [*inspect_files(files), *levels]
    sources.sort(key=lambda source: float(f"{source.georeference.resolution_m:.2g}"))  # Ties keep their order.
    return Map(
        grid, tuple(sources), np.array([source.georeference.project_outline_m(grid.plane) for source in sources])
    )


def _unpremultiply_alpha(rgba: Array) -> tuple[Image, Mask]:
    """Convert premultiplied `rgba` to an RGB image and a validity mask."""
    alpha = rgba[..., 3]
    valid = alpha >= OPAQUE // 2
    image = cv2.cvtColor(rgba.astype(np.uint8), cv2.COLOR_RGBA2RGB)
    translucent = np.divmod(np.flatnonzero((alpha != OPAQUE) & valid), alpha.shape[1])
    image[translucent] = np.rint(rgba[translucent][:, :3] * (OPAQUE / alpha[translucent][:, None])).clip(0, 255)
    return cv2.copyTo(image, valid.view(np.uint8)), valid


def _make_covering_grid(parts: list[tuple[Path, Georeference]]) -> Grid:
    """Return a grid that covers all `parts`. Raise if the map is too coarse or too small."""
    for path, georeference in parts:
        if georeference.resolution_m > MAX_RESOLUTION_M * RESOLUTION_TOLERANCE:
            raise GeolocError(
                f"{path} is too coarse, at {georeference.resolution_m:,.1f} m per pixel; "
                f"use imagery of {MAX_RESOLUTION_M} m per pixel or finer, or check its CRS"
            )
    first, *others = dict(parts)
    georeferences = [georeference for _, georeference in parts]
    name = f"{first} (with {others[0] if len(others) == 1 else f'{len(others)} other files'})" if others else first
    plane = _make_central_plane(np.vstack([georeference.outline_lon_lat for georeference in georeferences]), str(name))
    outline_m = np.vstack([georeference.project_outline_m(plane) for georeference in georeferences])
    resolution_m = min(georeference.resolution_m for georeference in georeferences)
    width_m, height_m = np.ptp(outline_m, axis=0)
    width, height = (math.ceil(round(side_m / resolution_m, 2)) for side_m in (width_m, height_m))
    if min(width, height) < MIN_SIDE_PX or min(width_m, height_m) < MIN_SIDE_M:
        raise GeolocError(
            f"{name} is too small to hold a frame, at {width_m:.0f} × {height_m:.0f} m and {width} × {height} px; "
            f"use a map of at least {MIN_SIDE_M} m and {MIN_SIDE_PX} px on each side"
        )
    return Grid(plane, resolution_m, float(outline_m[:, 0].min()), float(outline_m[:, 1].max()), width, height)


def _make_central_plane(lon_lat: Points, name: str) -> LocalPlane:
    """Return a local plane at the centre of the points `lon_lat`. Raise if they span over `MAX_SIDE_M`."""
    lon, lat = lon_lat.T
    lon = lon[0] + (lon - lon[0] + 180) % 360 - 180  # Unwrap across the antimeridian.
    centre_lon, centre_lat = float(lon.min() + lon.max()) / 2, float(lat.min() + lat.max()) / 2
    side_m = WGS84.a * math.radians(max(np.ptp(lon) * math.cos(math.radians(centre_lat)), np.ptp(lat)))
    if not side_m <= MAX_SIDE_M:
        raise GeolocError(
            f"{name} spans {side_m / 1000:,.0f} km, and the limit is {MAX_SIDE_M // 1000} km on a side; "
            "crop it, or build one index for each area"
        )
    return LocalPlane(round(centre_lat, 7), round((centre_lon + 180) % 360 - 180, 7))
