"""GCJ-02, the obfuscated datum of Chinese web maps. PROJ lacks it; this is the commonly used reconstruction."""

import numpy as np

from geoloc.arrays import Array, Points

GCJ02_NAMES = ("gcj-02", "gcj02")
SEMI_MAJOR_AXIS_M, ECCENTRICITY_SQUARED = 6378245.0, 0.006693421622965943
"""The Krassovsky ellipsoid."""
ORIGIN_LON_LAT = (105, 35)
INVERSE_ITERATIONS = 4
"""Each iteration reduces the error about 200-fold."""


def is_gcj02(crs: str | None) -> bool:
    """Return whether the value of `--crs` names GCJ-02."""
    return (crs or "").lower() in GCJ02_NAMES


def to_gcj02(lon_lat: Points) -> Points:
    """Convert WGS84 `lon_lat` to GCJ-02."""
    x, y = (lon_lat - ORIGIN_LON_LAT).T
    common_m, root_x = _sum_sines(x, {1 / 6: 20, 1 / 2: 20}), np.sqrt(np.abs(x))
    east_m = 300 + x + 2 * y + 0.1 * (x * x + x * y + root_x) + _sum_sines(x, {1: 20, 3: 40, 12: 150, 30: 300})
    north_m = -100 + 2 * x + 3 * y + 0.2 * (y * y + x * y / 2 + root_x)
    north_m += _sum_sines(y, {1: 20, 3: 40, 12: 160, 30: 320})
    lat = np.radians(lon_lat[:, 1])
    factor = 1 - ECCENTRICITY_SQUARED * np.sin(lat) ** 2
    parallel_radius_m = SEMI_MAJOR_AXIS_M * np.cos(lat) / factor**0.5
    meridian_radius_m = SEMI_MAJOR_AXIS_M * (1 - ECCENTRICITY_SQUARED) / factor**1.5
    offsets = np.column_stack([(east_m + common_m) / parallel_radius_m, (north_m + common_m) / meridian_radius_m])
    return lon_lat + np.degrees(offsets)


def from_gcj02(lon_lat: Points) -> Points:
    """Convert GCJ-02 `lon_lat` to WGS84, by fixed-point iteration."""
    estimate = lon_lat
    for _ in range(INVERSE_ITERATIONS):
        estimate = estimate + lon_lat - to_gcj02(estimate)
    return estimate


def _sum_sines(degrees: Array, amplitudes: dict[float, float]) -> Array:
    """Return 2/3 of the sum of sines of `degrees`. The keys of `amplitudes` are half periods in degrees."""
    phases = np.pi * degrees[:, None] / list(amplitudes)
    return np.asarray(np.sin(phases) @ list(amplitudes.values()) * 2 / 3)
