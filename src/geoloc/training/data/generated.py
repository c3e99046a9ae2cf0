"""Sites from the generated landscape, for training with no data at hand."""

import math
from functools import partial

from geoloc.arrays import Image
from geoloc.errors import GeolocError
from geoloc.geometry.grid import Grid
from geoloc.synthetic.landscape import SEASONS, Landscape
from geoloc.training.data.site import Site

# Demonstrations and evaluations lie around the origin, and must not have been trained on.
ORIGIN_OFFSET_M = 100_000


def generate_sites(count: int, seed: int = 0, size_px: int = 256, resolution_m: float = 0.6) -> list[Site]:
    """Return `count` sites whose dates are the four seasons. A larger `count` keeps the earlier sites."""
    if count < 1 or size_px < 1 or not 0 < resolution_m < math.inf:
        raise GeolocError(f"{count} generated sites of {size_px} px at {resolution_m} m/px: all must be above 0")
    landscape = Landscape(seed)
    first = Grid(landscape.plane, resolution_m, ORIGIN_OFFSET_M, ORIGIN_OFFSET_M, size_px, size_px)
    sites = []
    for index in range(count):
        # The sites fill a growing square, shell by shell.
        shell = math.isqrt(index)
        column, row = min(index - shell**2, shell), min(shell**2 + 2 * shell - index, shell)
        window = first.window(column * size_px, row * size_px, size_px, size_px)
        sites.append(Site(f"generated_{seed}_{index:04d}", resolution_m, partial(_render_seasons, landscape, window)))
    return sites


def _render_seasons(landscape: Landscape, window: Grid) -> list[Image]:
    return [landscape.render(window, season) for season in SEASONS]
