"""The search images of the template task: windows of a map, or mosaics of dated sites."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geoloc.arrays import Array, Image
from geoloc.errors import GeolocError
from geoloc.inputs.maps.mosaic import open_map
from geoloc.inputs.photos.discovery import find_photos
from geoloc.inputs.photos.reading import read_photo

WIDTH_PX, HEIGHT_PX = 640, 480
MAX_REJECTIONS = 200
"""The number of consecutive windows with missing data after which sampling fails."""
MIN_SITE_PX = 240
"""Large enough for any transformed template."""


@dataclass(frozen=True)
class TemplateScene:
    """The co-registered images from which templates are cropped."""

    queries: dict[str, Image]
    """`same` is also the search image, and `cross` is from another date."""
    site_labels: Array
    """The mosaic site of each pixel. A template stays within one site, because a seam would reveal its position."""


def sample_map_scenes(
    area: Path, query_area: Path | None, crs: str | None, rng: np.random.Generator
) -> Iterator[TemplateScene]:
    """Yield random windows of the map `area` at its own resolution, in which it and `query_area` have data."""
    maps = {"same": open_map([area], crs)}
    grid = maps["same"].grid
    if query_area is not None:
        maps["cross"] = open_map([query_area], crs).with_grid(grid)
    max_offset_px, rejection_count = np.maximum((grid.width - WIDTH_PX, grid.height - HEIGHT_PX), 0), 0
    while rejection_count < MAX_REJECTIONS:
        column, row = rng.integers(max_offset_px + 1).tolist()
        windows = {name: source.read(grid.window(column, row, WIDTH_PX, HEIGHT_PX)) for name, source in maps.items()}
        rejection_count = 0 if all(mask.all() for _, mask in windows.values()) else rejection_count + 1
        if not rejection_count:
            queries = {name: image for name, (image, _) in windows.items()}
            yield TemplateScene(queries, np.zeros((HEIGHT_PX, WIDTH_PX), int))
    names = " and ".join(str(path) for path in (area, query_area) if path)
    raise GeolocError(f"no window of {WIDTH_PX} × {HEIGHT_PX} px is fully covered by {names}; use a larger area")


def sample_mosaic_scenes(directory: Path, pattern: str, rng: np.random.Generator) -> Iterator[TemplateScene]:
    """Yield mosaics of random sites that match `pattern`, at their last date. Cross-date queries use the first."""
    sites = [
        dates for path in sorted(directory.glob(pattern)) if path.is_dir() and len(dates := find_photos([path])) > 1
    ]
    column_count = math.ceil(WIDTH_PX / MIN_SITE_PX)
    site_count = column_count * math.ceil(HEIGHT_PX / MIN_SITE_PX)
    if len(sites) < site_count:
        raise GeolocError(
            f"{directory} has {len(sites)} sites that match {pattern} and have at least two dates, and a mosaic needs "
            f"{site_count}; arrange it as SITE/DATE.jpg, or name a map file"
        )
    rows, columns = np.indices((HEIGHT_PX, WIDTH_PX))
    labels = rows // MIN_SITE_PX * column_count + columns // MIN_SITE_PX
    while True:
        selected = [sites[index] for index in rng.choice(len(sites), site_count, replace=False)]
        last, first = (
            np.stack([_read_corner(dates[date]) for dates in selected])[
                labels, rows % MIN_SITE_PX, columns % MIN_SITE_PX
            ]
            for date in (-1, 0)
        )
        yield TemplateScene({"same": last, "cross": first}, labels)


def _read_corner(path: Path) -> Image:
    """Return the top-left square of `MIN_SITE_PX` pixels of the image at `path`."""
    image = read_photo(path, min_side_px=None).image
    if min(image.shape[:2]) < MIN_SITE_PX:
        raise GeolocError(f"{path} is too small to hold a template; use sites of at least {MIN_SITE_PX} px a side")
    return image[:MIN_SITE_PX, :MIN_SITE_PX]
