"""The unit of a terrain model's heights, which most files do not state."""

import math
import re
from pathlib import Path

import numpy as np
import pyproj
from rasterio.io import DatasetReader

from geoloc.arrays import Array, Mask
from geoloc.errors import GeolocError

HEIGHT_UNITS = {"m": 1.0, "ft": 0.3048, "us-ft": 1200 / 3937, "dm": 0.1, "cm": 0.01, "mm": 0.001}
UNIT_ADVICE = f"state the heights' unit with --dem-unit {'|'.join(HEIGHT_UNITS)}"
UNIT_PATTERNS = {
    "us-ft": r".*us.*(ft|foot|feet).*|.*(ft|foot|feet).*us.*",
    "ft": r".*(ft|foot|feet).*",
    "m": r"m|met(er|re)s?",
    "dm": r"dm|decimet.*",
    "cm": r"cm|centimet.*",
    "mm": r"mm|millimet.*",
}
MAX_MEDIAN_SLOPE_DEG = 40
"""Scree rests at about 35°, so the median slope is below this even in mountains."""
SLOPE_BASELINE_M = 50
"""The baseline over which slopes are measured. It is long enough to ignore walls and trees."""


def read_height_unit_m(dataset: DatasetReader, crs: pyproj.CRS) -> float | None:
    """Return the height unit in metres from the band's unit, or else the vertical CRS, or else `None`."""
    for name, pattern in UNIT_PATTERNS.items():
        if re.fullmatch(pattern, (dataset.units[0] or "").strip().lower()):
            return HEIGHT_UNITS[name]
    return next((axis.unit_conversion_factor for axis in crs.axis_info if axis.direction == "up"), None)


def check_slopes(name: Path, heights_m: Array, known: Mask, resolution_m: float) -> None:
    """Raise if the median slope of the `known` heights is implausible, which suggests a unit other than metres."""
    step = math.ceil(SLOPE_BASELINE_M / resolution_m)
    sparse = np.where(known[::step, ::step], heights_m[::step, ::step], np.nan)
    rises_m = np.hypot(np.diff(sparse, axis=0)[:, 1:], np.diff(sparse, axis=1)[1:])
    rises_m = rises_m[np.isfinite(rises_m)]
    slope_deg = math.degrees(math.atan2(np.median(rises_m), step * resolution_m)) if rises_m.size else 0
    if slope_deg > MAX_MEDIAN_SLOPE_DEG:
        raise GeolocError(f"in metres, half of {name} would be steeper than {slope_deg:.0f}°; {UNIT_ADVICE}")
