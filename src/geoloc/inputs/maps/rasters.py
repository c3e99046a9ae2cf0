"""Access to rasters through GDAL, with local files only, a bounded cache and one-line errors."""

import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import rasterio
from defusedxml import ElementTree
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from geoloc.arrays import Array
from geoloc.errors import GeolocError, get_root_cause

_IMAGE_DRIVERS = ["GTiff", "VRT", "JPEG", "PNG", "WEBP", "JP2OpenJPEG", "MBTiles", "GPKG", "HFA", "NITF", "BMP", "GIF"]
_HEIGHT_DRIVERS = ["AAIGrid", "SRTMHGT", "DTED", "USGSDEM", "EHdr", "ENVI", "XYZ"]
UNSUPPORTED_FORMATS = {".sid": "MrSID", ".ecw": "ECW"}
"""Formats with proprietary decoders, which rasterio's GDAL lacks."""
_SETTINGS = {
    "GDAL_CACHEMAX": 128 << 20,  # Bytes. GDAL's default is 5 % of the machine's memory, in each process.
    # Sidecar files can name a server too. With these, no URL is allowed and no request can start.
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_HTTP_PROXY": "offline://none",
    "GDAL_HTTPS_PROXY": "offline://none",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # That optimisation reads a truncated file without an error.
}
THUMBNAIL_SIDE_PX = 256
"""Large enough for percentiles and a collar's outline, and small enough to keep for a thousand files."""


@contextmanager
def open_raster(path: Path, **options: Any) -> Iterator[DatasetReader]:
    """Open the local raster at `path`. A GDAL error inside the block becomes a `GeolocError` that names it."""
    try:
        with rasterio.Env(**_SETTINGS), _open_local(path, **options) as dataset:
            yield dataset
    except UnicodeEncodeError as error:
        raise GeolocError(f"{str(path)!a} has a name that is not UTF-8; rename it") from error
    except (RasterioError, CPLE_BaseError) as error:
        raise GeolocError(
            f"{path} is truncated, damaged or not a raster; fetch or export it again ({get_root_cause(error)})"
        ) from error


def check_raster(path: Path, parents: tuple[Path, ...] = ()) -> None:
    """Raise if `path` is missing or truncated, or refers to anything but valid local rasters.

    `parents` lists the files that refer to `path`, for detecting cycles.
    """
    if not path.is_file():
        raise GeolocError(f"{path} does not exist, or is not a file; check the path")
    if name := UNSUPPORTED_FORMATS.get(path.suffix.lower()):
        raise GeolocError(f"{path} is in {name} format, which geoloc's GDAL lacks; save it as a GeoTIFF in QGIS")
    sidecars = (path.with_name(path.name + suffix) for suffix in (".ovr", ".msk"))  # GDAL opens these with any driver.
    for source in _list_vrt_sources(path) | set(filter(Path.is_file, sidecars)):
        if not source.is_file() or source.resolve() in parents:
            raise GeolocError(f"{path} refers to {source}, which is not a local raster; download or restore that file")
        check_raster(source, (*parents, path.resolve()))
    with open_raster(path) as dataset:
        if dataset.count == 0:
            raise GeolocError(f"{path} holds several layers or none; export the one that you want as a GeoTIFF")
        dataset.read(window=((dataset.height - 1, dataset.height), (dataset.width - 1, dataset.width)), masked=True)


def query_database(path: Path, query: str, *parameters: object) -> list[Any]:
    """Return the rows that `query` selects from the SQLite file at `path`, which is opened read-only."""
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as database:
        return database.execute(query, parameters).fetchall()


def get_thumbnail_shape(dataset: DatasetReader) -> tuple[int, int]:
    return min(dataset.height, THUMBNAIL_SIDE_PX), min(dataset.width, THUMBNAIL_SIDE_PX)


def read_thumbnail(dataset: DatasetReader, bands: list[int]) -> Array:
    """Return evenly spaced pixels of `bands` over the whole raster, as (bands, rows, columns)."""
    return dataset.read(bands, out_shape=get_thumbnail_shape(dataset))


def _open_local(path: Path, **options: Any) -> DatasetReader:
    if path.suffix.lower() == ".mbtiles" and _has_oversized_bounds(path, path.stat().st_mtime_ns):
        options["USE_BOUNDS"] = "NO"
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return DatasetReader(path.absolute(), driver=_IMAGE_DRIVERS + _HEIGHT_DRIVERS, **options)


@lru_cache(maxsize=1024)
def _has_oversized_bounds(path: Path, modified_ns: int) -> bool:
    """Return whether an MBTiles file's stated bounds exceed its tiles. `modified_ns` is a cache key."""
    # Many files state the whole world. Correct bounds are useful, because they crop the padding of the outer tiles.
    with (
        DatasetReader(path.absolute(), driver=["MBTiles"]) as stated,
        DatasetReader(path.absolute(), driver=["MBTiles"], USE_BOUNDS="NO") as tiled,
    ):
        return bool(stated.width > tiled.width or stated.height > tiled.height)


def _list_vrt_sources(path: Path) -> set[Path]:
    """Return the files that the VRT at `path` refers to, or an empty set if it is not a VRT."""
    try:
        with path.open("rb") as file:
            if b"<VRTDataset" not in file.read(1024):  # GDAL identifies a VRT in this way, whatever its name.
                return set()
        elements = ElementTree.parse(path).iter()
    except (OSError, ValueError, ElementTree.ParseError) as error:
        raise GeolocError(f"{path} cannot be read: {error}") from error
    return {
        (path.parent if element.get("relativeToVRT", element.get("relativetoVRT")) == "1" else Path())
        / (element.text or "")
        for element in elements
        if element.tag.lower() in ("sourcefilename", "sourcedataset")
    }
