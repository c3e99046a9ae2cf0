"""The registry of baselines."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from geoloc.arrays import Image, Mask
from geoloc.baselines.area import Area
from geoloc.baselines.placement import Baseline
from geoloc.errors import GeolocError
from geoloc.geometry.grid import Grid
from geoloc.plugins import is_import_path, load_plugin

WINDOW_MATCHERS = "loftr", "superglue", "lightglue", "xfeat"
BASELINES = {
    "sift": "geoloc.baselines.classical:Sift",
    "akaze": "geoloc.baselines.classical:Akaze",
    "ncc": "geoloc.baselines.ncc:NccVoting",
    "sliding_window": "geoloc.baselines.sliding_window:SlidingWindow",
    "dt_nndr": "geoloc.baselines.dt_nndr:DtNndr",
    "ms_fpm": "geoloc.baselines.ms_fpm:MsFpm",
    "im_tl": "geoloc.baselines.im_tl:ImTl",
} | dict.fromkeys(WINDOW_MATCHERS, "geoloc.baselines.window_search:WindowSearch")
"""Each class is imported only when chosen."""
WEIGHTLESS_BASELINES = frozenset({"sift", "akaze", "ncc", "dt_nndr"})


def open_baseline(
    name: str, image: Image, mask: Mask, grid: Grid, weights: Path | None = None, device: str = "auto"
) -> Baseline:
    """Return the baseline `name`, a registry key or an import path, prepared to search `image` on `grid`."""
    baseline_class = load_baseline_class(name, weights)
    if not mask.any():
        raise GeolocError(f"the map for {name} has no data; choose a part that the imagery covers")
    return baseline_class(Area(image, mask, grid), weights, device)


def load_baseline_class(name: str, weights: Path | None) -> Callable[[Area, Path | None, str], Baseline]:
    """Return the constructor of the baseline `name`, or raise `GeolocError` if `name` or `weights` is invalid."""
    if name not in BASELINES and not is_import_path(name):
        raise GeolocError(f"there is no baseline called {name}; choose from {', '.join(BASELINES)}")
    if weights and name in WEIGHTLESS_BASELINES:
        raise GeolocError(f"{name} has no weights; omit {weights}")
    baseline_class = load_plugin(BASELINES.get(name, name))
    if not hasattr(baseline_class, "locate"):
        raise GeolocError(f"{name} is not a baseline, as it has no locate(frame); for a matcher, write geoloc+{name}")
    return partial(baseline_class, name) if name in WINDOW_MATCHERS else baseline_class
