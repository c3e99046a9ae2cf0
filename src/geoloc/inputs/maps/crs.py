"""The choice of a raster's CRS, and of the PROJ operation between it and WGS84."""

import logging
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyproj
from pyproj.exceptions import ProjError

from geoloc.arrays import Points
from geoloc.errors import GeolocError
from geoloc.geometry.geodesy import WGS84

MODERN_DATUM_ERROR_M = 2.0
"""A datum on the WGS84 or GRS80 ellipsoid is satellite-based, and within about this distance of WGS84."""


@dataclass(frozen=True)
class Operation:
    """One fixed operation from WGS84 to a CRS.

    PROJ would otherwise choose an operation for each point, and leave a discontinuity where its choice changes.
    """

    pipeline: str
    error_m: float | None
    """The accuracy that PROJ states, 0 if it states none, or `None` for a ballpark datum shift."""

    def __call__(self, points: Points, direction: str) -> Points:
        """Transform `points` from WGS84 if `direction` is FORWARD, or to WGS84 if it is INVERSE."""
        return np.column_stack(
            _make_pipeline_transformer(self.pipeline).transform(points[:, 0], points[:, 1], direction=direction)
        )


def find_operation(crs: str, x: float, y: float) -> Operation:
    """Return PROJ's best operation for the point `x`, `y` in `crs`."""
    transformer = _make_transformer(crs)
    if not np.isfinite(transformer.transform(x, y, direction="INVERSE")).all():
        raise ProjError(f"{x}, {y} is outside the CRS")
    with suppress(ProjError):  # A no-op transformer has no last used operation.
        transformer = transformer.get_last_used_operation()
    if "ballpark" not in transformer.description.lower():
        return Operation(transformer.definition, max(transformer.accuracy, 0))
    ellipsoid = pyproj.CRS(crs).ellipsoid
    is_modern = ellipsoid is not None and ellipsoid.semi_major_metre == WGS84.a
    return Operation(transformer.definition, MODERN_DATUM_ERROR_M if is_modern else None)


def make_unknown_datum_error(path: Path, crs: str) -> GeolocError:
    """Return the error for a raster at `path` whose `crs` has no known shift to WGS84."""
    parsed = pyproj.CRS(crs)
    with warnings.catch_warnings(action="ignore"):  # pyproj warns that a PROJ string loses the datum.
        proj4 = (parsed.to_proj4() or "").replace(" +no_defs", "").replace(" +type=crs", "")
    return GeolocError(
        f"PROJ knows no shift to WGS84 here for the datum of {path} ({parsed.datum.name if parsed.datum else crs}), so "
        f"fixes could be hundreds of metres off; give the shift that the map's agency publishes, as --crs \"{proj4} "
        '+towgs84=DX,DY,DZ", or get the map in a modern CRS'
    )


def choose_crs(path: Path, stated: str | None, user_crs: str | None) -> str | None:
    """Return the first available of the `stated` CRS, `user_crs` and the `.prj` file's CRS, or else `None`.

    `user_crs` overrides `stated` only if it is the same CRS with a datum shift added.
    """
    if user_crs and not _is_terrestrial(user_crs):
        raise GeolocError(f"--crs {user_crs} is not a known map CRS; give one such as EPSG:32632")
    sidecar = path.with_suffix(".prj")
    if stated and _is_terrestrial(stated):
        if user_crs and _adds_datum_shift(user_crs, stated):
            return user_crs
        if user_crs and not pyproj.CRS(stated).equals(user_crs, ignore_axis_order=True):
            logging.getLogger(__name__).warning("%s states its own CRS, so --crs is not applied to it", path)
        return stated
    if user_crs:
        return user_crs
    if sidecar.is_file() and _is_terrestrial(text := sidecar.read_text(encoding="utf-8-sig", errors="replace")):
        return text
    return None


@lru_cache(maxsize=64)
def _adds_datum_shift(user_crs: str, stated: str) -> bool:
    """Return whether `user_crs` is the `stated` CRS with a `+towgs84` parameter."""
    shifted = pyproj.CRS(user_crs)
    if not shifted.is_bound:
        return False
    with warnings.catch_warnings(action="ignore"):
        first, second = (crs.to_dict() | {"towgs84": None} for crs in (shifted, pyproj.CRS(stated)))
    return bool(first == second)


def _is_terrestrial(crs: str) -> bool:
    """Return whether `crs` is a horizontal or compound CRS that PROJ can transform to WGS84."""
    try:
        _make_transformer(crs)
    except ProjError:
        return False
    return not pyproj.CRS(crs).is_vertical or pyproj.CRS(crs).is_compound


@lru_cache(maxsize=64)
def _make_transformer(crs: str) -> pyproj.Transformer:
    return pyproj.Transformer.from_crs("EPSG:4326", pyproj.CRS(crs).to_2d(), always_xy=True)


_make_pipeline_transformer = lru_cache(maxsize=64)(pyproj.Transformer.from_pipeline)
