"""Decoding of TIFF photos with GDAL, which reads every band layout and depth and downscales while decoding."""

from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, Resampling

from geoloc.arrays import Array
from geoloc.inputs.maps.rasters import open_raster

CACHE_BYTES = 64_000_000  # Each block is read once, so a larger cache is wasted.


def decode_tiff(path: Path, width: int, height: int) -> Array:
    """Return the RGB bands or one grey band at `width` × `height`, in the file's own data type and orientation."""
    with open_raster(path) as source, rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES):
        if source.colorinterp[0] == ColorInterp.palette:
            palette = np.array([colour[:3] for colour in source.colormap(1).values()], np.uint8)
            return palette[source.read(1, out_shape=(height, width))]
        bands = [1, 2, 3] if source.count >= 3 else [1]
        image = np.empty((height, width, len(bands)), source.dtypes[0])
        source.read(bands, out=image.transpose(2, 0, 1), resampling=Resampling.average)
        if image.dtype.kind == "f":
            image[image == source.nodata] = np.nan
        return image
