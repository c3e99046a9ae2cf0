"""The cache of indexes. Each is built once per run or, with `cache=DIR`, once for all runs."""

import hashlib
import sys
from importlib.metadata import version
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from rasterio.windows import Window

from geoloc.evaluation.scenes.scene import Scene, fingerprint_files
from geoloc.evaluation.settings import Settings
from geoloc.files import prepare_output_path, report_write_errors
from geoloc.geometry.grid import Grid
from geoloc.index.build import FINEST_RESOLUTION_M, build_index, estimate_map_accuracy_m
from geoloc.index.manifest import FORMAT_VERSION, MANIFEST
from geoloc.synthetic.frames import Reader
from geoloc.synthetic.rasters import create_geotiff

BLOCK_PX = 1024


def get_or_build_index(scene: Scene, encoder_path: Path, settings: Settings, cache_directory: Path) -> Path:
    """Return the directory of the index of `scene`, and build it in `cache_directory` if it is not there."""
    if settings.index:
        return settings.index
    grid = scene.grid.at_resolution(max(scene.grid.resolution_m, FINEST_RESOLUTION_M))
    if (accuracy_m := settings.map_accuracy_m) is None:
        accuracy_m = estimate_map_accuracy_m(scene.grid.resolution_m)
    dem_fingerprint = scene.dem_path and fingerprint_files(scene.dem_path)
    key = version("geoloc"), FORMAT_VERSION, scene.fingerprint, dem_fingerprint, settings.crs, grid, accuracy_m
    directory = cache_directory / hashlib.sha256(repr(key).encode() + encoder_path.read_bytes()).hexdigest()[:16]
    if (directory / MANIFEST).exists():
        return directory
    prepare_output_path(directory)
    with TemporaryDirectory(dir=cache_directory) as temporary_directory:
        build_index(
            scene.map_paths or _write_map(Path(temporary_directory, "map.tif"), scene.read_map, grid),
            directory,
            encoder=encoder_path,
            dem=scene.dem_path,
            crs=settings.crs,
            map_accuracy_m=accuracy_m,
            device=settings.device,
            progress=sys.stderr.isatty(),
        )
    return directory


def _write_map(path: Path, read_map: Reader, grid: Grid) -> Path:
    """Write the imagery on `grid` to `path` as an uncompressed GeoTIFF, and return `path`."""
    with report_write_errors(path), create_geotiff(path, grid, 3, "uint8") as file:
        for row, column in product(range(0, grid.height, BLOCK_PX), range(0, grid.width, BLOCK_PX)):
            extent = column, row, min(BLOCK_PX, grid.width - column), min(BLOCK_PX, grid.height - row)
            image, mask = read_map(grid.window(*extent))
            file.write(image.transpose(2, 0, 1), window=Window(*extent))
            file.write_mask(mask, window=Window(*extent))
    return path
