"""Sites cut from georeferenced maps, for training on one's own area."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path

from geoloc.arrays import Image
from geoloc.errors import GeolocError
from geoloc.geometry.grid import Grid
from geoloc.inputs.maps.mosaic import Map, open_map
from geoloc.training.data.site import Site


def map_sites(
    dates: Sequence[str], resolution_m: float | None = None, size_px: int = 256, crs: str | None = None
) -> list[Site]:
    """Return the squares that all `dates` cover in full, named `STEM_ROW_COLUMN` after the first date.

    `resolution_m` defaults to that of the coarsest date.
    """
    paths = [Path(str(date)).expanduser() for date in ([dates] if isinstance(dates, str) else dates)]
    if not paths:
        raise GeolocError("no map is named; give one per date, as in data.dates=[2020.tif,2023.tif]")
    if size_px < 1 or not (resolution_m is None or 0 < resolution_m < math.inf):
        raise GeolocError(f"size_px is {size_px} and resolution_m is {resolution_m}; both must be above 0")
    maps = [open_map([path], crs) for path in paths]
    grid = maps[0].grid.at_resolution(resolution_m or max(date.grid.resolution_m for date in maps))
    maps = [date.with_grid(grid) for date in maps]
    sites = []
    for row, column in product(range(grid.height // size_px), range(grid.width // size_px)):
        window = grid.window(column * size_px, row * size_px, size_px, size_px)
        if all(date.read(window)[1].all() for date in maps):
            name = f"{paths[0].stem}_{row:03d}_{column:03d}"
            sites.append(Site(name, grid.resolution_m, partial(_read_dates, maps, window)))
    if not sites:
        raise GeolocError(
            f"no square of {size_px * grid.resolution_m:.0f} m is fully covered by {' and '.join(map(str, paths))}; "
            "give maps of one area, or a smaller size_px"
        )
    return sites


def _read_dates(maps: Sequence[Map], window: Grid) -> list[Image]:
    return [date.read(window)[0] for date in maps]
