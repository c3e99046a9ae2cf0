"""Writing of generated or mosaicked imagery as GeoTIFFs, which can be indexed like any other map."""

from pathlib import Path
from typing import Any

import rasterio
from rasterio.io import DatasetWriter

from geoloc.arrays import Image
from geoloc.geometry.grid import Grid


def create_geotiff(path: Path, grid: Grid, band_count: int, dtype: str, **options: Any) -> DatasetWriter:
    """Open a tiled GeoTIFF on `grid` for writing, with `band_count` bands and GDAL's creation `options`."""
    georeference = grid.plane.crs, rasterio.Affine(*grid.geotransform)
    return rasterio.open(
        path, "w", "GTiff", grid.width, grid.height, band_count, *georeference, dtype, tiled=True, **options
    )


def write_map(path: Path, image: Image, grid: Grid) -> Path:
    """Write the RGB `image` on `grid` as a GeoTIFF, and return `path`."""
    with create_geotiff(path, grid, 3, "uint8") as file:
        file.write(image.transpose(2, 0, 1))
    return path
