"""The imagery sources of a map."""

import logging
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol

from rasterio.windows import Window

from geoloc.arrays import Array, Image, Mask
from geoloc.errors import GeolocError
from geoloc.inputs.maps.coverage import read_coverage_boxes
from geoloc.inputs.maps.georeference import Georeference
from geoloc.inputs.maps.radiometry import Radiometry, compute_value_range, inspect_radiometry
from geoloc.inputs.maps.rasters import open_raster

MAP_SUFFIXES = {".tif", ".tiff", ".jp2", ".jpg", ".jpeg", ".png", ".webp", ".img", ".ntf", ".mbtiles", ".gpkg"}
"""The suffixes that are read from a directory. A VRT there would only duplicate its neighbours."""
INEXACT_OVERVIEW_MARGIN = 4
"""Outside GeoTIFF, an overview may be offset by most of a pixel, so it must be this much finer than requested."""
TERRAIN_NAME = re.compile(r"(?<![a-z])(d[est]m|chm|elevation|hillshade)(?![a-z])", re.IGNORECASE)
"""The words by which photogrammetry software and agencies name terrain products."""
TERRAIN, AMBIGUOUS, IMAGERY = range(3)
"""The kinds of raster. One band of signed or float values is ambiguous: it may hold heights or reflectance."""


@dataclass(frozen=True)
class Overview:
    """An open source, at full resolution or as an overview with the same extent."""

    width: int
    height: int
    read: Callable[[Window], tuple[Image, Mask]]


class Source(Protocol):
    """Georeferenced imagery that keeps no file open."""

    @property
    def path(self) -> Path: ...

    @property
    def georeference(self) -> Georeference: ...

    @property
    def boxes_px(self) -> Array:
        """Left, top, right and bottom of the parts that may have imagery."""

    def open(self, reduction: float) -> AbstractContextManager[Overview]:
        """Open the smallest overview that is at most `reduction` times as coarse as the full resolution."""


@dataclass(frozen=True)
class RasterFile:
    """A `Source` that is one raster file."""

    path: Path
    georeference: Georeference
    boxes_px: Array
    radiometry: Radiometry
    overviews: list[float]
    """The smallest reduction for which each overview may be used."""

    @contextmanager
    def open(self, reduction: float) -> Iterator[Overview]:
        usable = [(factor, level) for level, factor in enumerate(self.overviews) if factor <= reduction]
        with open_raster(self.path, **({"overview_level": max(usable)[1]} if usable else {})) as dataset:
            yield Overview(dataset.width, dataset.height, partial(self.radiometry.read, dataset))


def is_imagery(path: Path) -> bool:
    """Return whether the raster at `path` holds imagery, as opposed to heights."""
    return _classify_raster(path) == IMAGERY


def select_imagery(paths: list[Path], has_other_imagery: bool) -> list[Path]:
    """Return `paths` without terrain models. An ambiguous raster counts as imagery only if there is no other."""
    kinds = {path: _classify_raster(path) for path in paths}
    best_kind = IMAGERY if has_other_imagery else max(kinds.values())
    if best_kind == TERRAIN:
        raise GeolocError(f"{paths[0]} is a terrain model by its name and its single band; pass it with --dem")
    for path in paths:
        if kinds[path] < best_kind:
            logging.getLogger(__name__).warning("%s looks like a terrain model, and is skipped; see --dem", path)
    return [path for path in paths if kinds[path] == best_kind]


def _classify_raster(path: Path) -> int:
    """Return `TERRAIN`, `AMBIGUOUS` or `IMAGERY` for the raster at `path`, by its bands and its name."""
    with open_raster(path) as dataset:
        if dataset.count >= 3:
            return IMAGERY
        if TERRAIN_NAME.search(path.stem):
            return TERRAIN
        return IMAGERY if dataset.dtypes[0].startswith("uint") else AMBIGUOUS


def inspect_files(georeferences: dict[Path, Georeference]) -> Sequence[RasterFile]:
    """Return a source for each file in `georeferences`. Files of one data type share a contrast stretch."""
    files, dtypes = [], []
    samples: dict[str, list] = {}
    for path, georeference in georeferences.items():
        with open_raster(path) as dataset:
            radiometry = inspect_radiometry(dataset)
            margin = 1 if dataset.driver == "GTiff" else INEXACT_OVERVIEW_MARGIN
            overviews = [float(factor * margin) for factor in dataset.overviews(1)]
            files.append(
                RasterFile(path.absolute(), georeference, read_coverage_boxes(path, dataset), radiometry, overviews)
            )
            dtypes.append(dataset.dtypes[0])
            if (sample := radiometry.sample_values(dataset)).size:
                samples.setdefault(dtypes[-1], []).append(sample[:: math.isqrt(len(georeferences)) * 2 - 1].copy())
    ranges = {"uint8": None} | {name: compute_value_range(values) for name, values in samples.items()}
    return [
        replace(file, radiometry=replace(file.radiometry, value_range=ranges.get(name, (0, 1))))
        for file, name in zip(files, dtypes, strict=True)
    ]
