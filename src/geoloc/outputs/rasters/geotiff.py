"""Writes a cloud-optimised GeoTIFF one block at a time. Blocks with no data cost no space and almost no time."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.windows import Window

from geoloc.arrays import Image, Mask, Matrix, Points
from geoloc.files import replace_atomically
from geoloc.geometry.geodesy import LocalPlane
from geoloc.geometry.homography import build_translation
from geoloc.outputs.rasters.layout import BLOCK_PX, Block, RasterLayout
from geoloc.runtime.parallel import map_in_threads
from geoloc.runtime.threads import get_thread_count

TILE_PX = 512
GDAL_OPTIONS = {"GDAL_TIFF_INTERNAL_MASK": True, "GDAL_CACHEMAX": 8 << 20, "GDAL_DISABLE_READDIR_ON_OPEN": False}
COMMON_OPTIONS = {"sparse_ok": True, "bigtiff": "if_safer"}
LEVEL_OPTIONS = {"count": 3, "dtype": "uint8", "tiled": True, "blockxsize": TILE_PX, "blockysize": TILE_PX}
LEVEL_OPTIONS |= {"interleave": "band"}  # GDAL writes this three times as fast as interleaved pixels.
LEVEL_COMPRESSION, MAX_UNCOMPRESSED_PX = {"compress": "zstd", "zstd_level": 1, "predictor": 2}, 80e6
"""The temporary levels of a larger raster are compressed. That saves disk space, but takes a quarter of the time."""
COG_OPTIONS = {"compress": "jpeg", "quality": 92, "blocksize": TILE_PX, "overviews": "force_use_existing"}

Renderer = Callable[[Matrix, tuple[int, int]], tuple[Image, Mask]]
"""Returns the image and its validity mask for a raster, given its pixel-to-plane transform and its size."""
RenderedBlock = tuple[Block, Image, Mask]


def write_geotiff(
    path: Path, render: Renderer, plane: LocalPlane, extent_m: Points, resolution_m: float, tags: Mapping[str, str]
) -> None:
    """Write the output of `render` to `path`, on a raster that contains the points `extent_m` on `plane`.

    `tags` are stored as GDAL metadata.
    """
    layout = RasterLayout.from_extent(plane, extent_m, resolution_m)
    blocks = layout.list_blocks(extent_m)
    rendered = map_in_threads(lambda raster: render(*raster), list(map(layout.locate_block, blocks)))
    with_data = ((block, image, valid) for block, (image, valid) in zip(blocks, rendered, strict=True) if valid.any())
    write_blocks(path, layout, with_data, tags)


def write_blocks(path: Path, layout: RasterLayout, blocks: Iterable[RenderedBlock], tags: Mapping[str, str]) -> None:
    """Write `blocks` of `layout` to `path`, with overviews and the metadata `tags`. All other blocks are masked.

    GDAL would compute overviews for the empty blocks too, at a minute for each gigapixel. So each level is written to
    a file of its own, named as the previous level's external overview, and GDAL's COG driver only merges these.
    """
    overview_count = ((max(layout.size) - 1) // TILE_PX).bit_length()
    size = [side + -side % (1 << overview_count) for side in layout.size]  # Every level halves exactly.
    transform = rasterio.Affine(*(layout.pixels_to_zone @ build_translation(-0.5, -0.5))[:2].ravel())
    profile = {"crs": layout.zone.label, "transform": transform, **COMMON_OPTIONS, **LEVEL_OPTIONS}
    profile |= LEVEL_COMPRESSION if size[0] * size[1] > MAX_UNCOMPRESSED_PX else {}
    with (
        replace_atomically(path) as temporary_path,
        tempfile.TemporaryDirectory(prefix=".geoloc-", dir=temporary_path.parent) as directory,
        rasterio.Env(**GDAL_OPTIONS),
    ):
        level_paths = [Path(directory, "levels.tif" + ".ovr" * level) for level in range(overview_count + 1)]
        valid_counts: list[dict[Block, int]] = []
        for level, level_path in enumerate(level_paths):
            level_blocks = _halve_level(level_paths[level - 1], valid_counts[-1]) if level else blocks
            level_profile = profile | {"width": size[0] >> level, "height": size[1] >> level}
            valid_counts.append(_write_level(level_path, level_blocks, level_profile, tags))
        try:
            options = COMMON_OPTIONS | COG_OPTIONS | {"num_threads": get_thread_count()}
            rasterio.shutil.copy(level_paths[0], temporary_path, driver="COG", **options)
        except CPLE_BaseError as error:
            raise OSError(str(error)) from error
        _check_complete(temporary_path, valid_counts)


def _get_window(block: Block, side_px: int = BLOCK_PX) -> Window:
    return Window(block[0] * side_px, block[1] * side_px, side_px, side_px)


def _write_level(
    path: Path, blocks: Iterable[RenderedBlock], profile: Mapping[str, Any], tags: Mapping[str, str]
) -> dict[Block, int]:
    """Write `blocks` to a GeoTIFF with `profile`, and return the number of valid pixels in each."""
    valid_counts = {}
    with rasterio.open(path, "w", "GTiff", **profile) as dataset:
        dataset.update_tags(**tags)
        for block, image, valid in blocks:
            window = Window(block[0] * BLOCK_PX, block[1] * BLOCK_PX, *valid.shape[::-1])
            dataset.write(np.stack(cv2.split(image)), window=window)
            dataset.write_mask(valid, window=window)
            valid_counts[block] = int(np.count_nonzero(valid))
    return valid_counts


def _halve_level(path: Path, blocks: Iterable[Block]) -> Iterator[RenderedBlock]:
    """Yield the half-resolution blocks that cover `blocks` of the file at `path`. Masked pixels are not averaged in."""
    with rasterio.open(path) as dataset:
        for parent in sorted({(column // 2, row // 2) for column, row in blocks}):
            window = _get_window(parent, 2 * BLOCK_PX)
            image, mask = cv2.merge(list(dataset.read(window=window))), dataset.read_masks(1, window=window)
            halved, coverage, masked = (
                cv2.resize(array, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
                for array in (image, mask, cv2.copyTo(image, mask))
            )
            yield (
                parent,
                cv2.copyTo(cv2.divide(masked, cv2.merge([coverage] * 3), scale=255), coverage, halved),
                coverage > 0,
            )


def _check_complete(path: Path, valid_counts: list[dict[Block, int]]) -> None:
    """Raise `OSError` unless each level of `path` has its `valid_counts` of unmasked pixels.

    GDAL raises nothing if the disk fills while it closes a file. It writes each tile's mask after the tile.
    """
    for level, counts in enumerate(valid_counts):
        with rasterio.open(path, overview_level=level - 1 if level else None) as dataset:
            for block, count in counts.items():
                if np.count_nonzero(dataset.read_masks(1, window=_get_window(block))) != count:
                    raise OSError("it is truncated")
