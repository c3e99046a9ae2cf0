"""The parts of a raster that may have imagery, as pixel boxes of left, top, right and bottom."""

import sqlite3
from contextlib import suppress
from pathlib import Path

import numpy as np
from defusedxml import ElementTree
from rasterio.io import DatasetReader

from geoloc.arrays import Array
from geoloc.geometry.homography import apply
from geoloc.inputs.maps.rasters import query_database
from geoloc.inputs.maps.tile_scheme import TILE_SCHEMES

GROUP_TILES = 4
"""Tiles are grouped in squares with this many on a side, to limit the number of boxes."""


def read_coverage_boxes(path: Path, dataset: DatasetReader) -> Array:
    """Return the boxes of the sources of a VRT or the tiles of an MBTiles file, or else one box for the raster."""
    boxes = np.empty((0, 4))
    with suppress(sqlite3.Error, ValueError, KeyError):  # Fall back to the whole raster.
        if dataset.driver == "VRT":
            boxes = _read_vrt_boxes(path)
        elif dataset.driver == "MBTiles":
            boxes = _read_mbtiles_boxes(path, dataset)
    size = np.tile((dataset.width, dataset.height), 2)
    return boxes.clip(0, size) if len(boxes) else np.array([size * (0, 0, 1, 1)])


def group_tiles_into_boxes(xy: Array) -> Array:
    """Return the boxes, in tile units, of the groups that contain the tiles at the columns and rows `xy`."""
    origins = np.unique(xy // GROUP_TILES, axis=0) * GROUP_TILES
    return np.hstack([origins, origins + GROUP_TILES])


def _read_vrt_boxes(path: Path) -> Array:
    root = ElementTree.parse(path).getroot()
    rectangles = root.findall("VRTRasterBand/*/DstRect")
    if len(rectangles) != len(root.findall("VRTRasterBand/*/SourceFilename")):
        return np.empty((0, 4))
    boxes = np.array(
        [[rectangle.attrib[name] for name in ("xOff", "yOff", "xSize", "ySize")] for rectangle in rectangles], float
    )
    boxes = np.unique(boxes.reshape(-1, 4), axis=0)
    boxes[:, 2:] += boxes[:, :2]
    return boxes


def _read_mbtiles_boxes(path: Path, dataset: DatasetReader) -> Array:
    scheme, zoom = TILE_SCHEMES["tms"], int(dataset.tags()["ZOOM_LEVEL"])
    tile_indices = query_database(path, "SELECT tile_column, tile_row FROM tiles WHERE zoom_level = ?", zoom)
    tiles_to_pixels = np.reshape(tuple(~dataset.transform), (3, 3)) @ scheme.compute_tiles_to_crs(zoom)
    boxes = group_tiles_into_boxes(scheme.to_north_west_origin(np.array(tile_indices).reshape(-1, 2), zoom))
    return apply(tiles_to_pixels, boxes.reshape(-1, 2)).reshape(-1, 4)
