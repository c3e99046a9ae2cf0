"""The zoom levels of a tile set, as map sources."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from rasterio.windows import Window

from geoloc.arrays import Array, Image, Mask, Matrix
from geoloc.geometry.homography import apply, build_translation
from geoloc.inputs.maps.coverage import group_tiles_into_boxes
from geoloc.inputs.maps.georeference import Georeference
from geoloc.inputs.maps.limits import MAX_RESOLUTION_M, MAX_SIDE_M
from geoloc.inputs.maps.sources import Overview
from geoloc.inputs.maps.tile_layout import TileLayout, TileSet
from geoloc.inputs.maps.tile_scheme import TileScheme


@dataclass(frozen=True)
class TileLevel:
    """A `Source` that is one zoom level of a tile set."""

    path: Path
    georeference: Georeference
    tile_size: tuple[int, int]
    keys: dict[tuple[int, int], Any]
    """The argument of `read_tile` for each tile, by its column and row in the mosaic."""
    read_tile: Callable[[Any], PIL.Image.Image]

    @property
    def boxes_px(self) -> Array:
        size = self.georeference.width, self.georeference.height
        return (group_tiles_into_boxes(np.array(list(self.keys))) * (self.tile_size * 2)).clip(0, size * 2)

    @contextmanager
    def open(self, reduction: float) -> Iterator[Overview]:
        yield Overview(self.georeference.width, self.georeference.height, self._read_window)

    def _read_window(self, window: Window) -> tuple[Image, Mask]:
        width, height = self.tile_size
        mosaic = PIL.Image.new("RGBA", (window.width, window.height))
        rows, columns = (
            range(start // side, math.ceil(stop / side))
            for (start, stop), side in zip(window.toranges(), (height, width), strict=True)
        )
        for column, row in product(columns, rows):
            if key := self.keys.get((column, row)):
                corner = column * width - window.col_off, row * height - window.row_off
                mosaic.paste(self.read_tile(key).resize(self.tile_size), corner)
        pixels: Array = np.asarray(mosaic)
        return np.ascontiguousarray(pixels[..., :3]), pixels[..., 3] > 0


def open_scheme_levels(tile_set: TileSet, layout: TileLayout, scheme: TileScheme) -> list[TileLevel]:
    """Return the result of `open_levels` for a `tile_set` on the grid of `scheme`."""
    grids = {
        zoom: (
            scheme.to_north_west_origin(layout.to_columns_and_rows(tile_set, zoom), zoom),
            scheme.compute_tiles_to_crs(zoom),
        )
        for zoom in tile_set.keys
    }
    return open_levels(tile_set, scheme.crs, grids)


def open_levels(tile_set: TileSet, crs: str, grids: dict[int, tuple[Array, Matrix]]) -> list[TileLevel]:
    """Return the finest level of `tile_set`, and each usable coarser level that has a tile with no finer tile in it.

    `grids` holds, for each zoom level, the tiles' columns and rows from the north-west and their transform to `crs`.
    """
    levels: list[TileLevel] = []
    finer_centres = np.empty((0, 2))
    for zoom, (xy, tiles_to_crs) in grids.items():
        finer_xy = apply(np.linalg.inv(tiles_to_crs), finer_centres)
        finer_centres = np.vstack([finer_centres, apply(tiles_to_crs, xy + 0.5)])
        parents = np.floor(finer_xy).astype(int).tolist()
        if set(map(tuple, xy.tolist())) <= set(map(tuple, parents)):
            continue
        level = _open_level(tile_set, zoom, crs, xy, tiles_to_crs)
        resolution_m = level.georeference.resolution_m
        side_m = np.ptp(np.vstack([finer_xy, xy, xy + 1]), axis=0).max() * max(level.tile_size) * resolution_m
        if levels and not (resolution_m <= MAX_RESOLUTION_M and side_m <= MAX_SIDE_M):
            logging.getLogger(__name__).warning(
                "zoom levels up to %d of %s are too coarse or span too far, and are skipped", zoom, tile_set.path
            )
            break
        levels.append(level)
    return levels


def _open_level(tile_set: TileSet, zoom: int, crs: str, xy: Array, tiles_to_crs: Matrix) -> TileLevel:
    """Return level `zoom` of `tile_set`, whose tiles lie at the columns and rows `xy`."""
    keys, origin = list(tile_set.keys[zoom].values()), xy.min(axis=0)
    tile_size = tile_set.read_tile(keys[0]).size
    pixels_to_crs = tiles_to_crs @ build_translation(*origin) @ np.diag([1 / tile_size[0], 1 / tile_size[1], 1])
    width, height = ((np.ptp(xy, axis=0) + 1) * tile_size).tolist()
    keys_by_position = {(x, y): key for (x, y), key in zip((xy - origin).tolist(), keys, strict=True)}
    georeference = Georeference(crs, width, height, pixels_to_crs)
    return TileLevel(tile_set.path.absolute(), georeference, tile_size, keys_by_position, tile_set.read_tile)
