"""Inference of a tile set's scheme. In another scheme, the same indices lie thousands of kilometres away."""

import math
from dataclasses import dataclass

import numpy as np

from geoloc.arrays import Array, Matrix
from geoloc.errors import GeolocError
from geoloc.geometry.geodesy import WGS84
from geoloc.inputs.maps.georeference import Georeference
from geoloc.inputs.maps.tile_layout import TileLayout, TileSet

MERCATOR, GEODETIC = "EPSG:3857", "EPSG:4326"


@dataclass(frozen=True)
class TileScheme:
    """A tile grid and the direction in which its rows count."""

    crs: str
    columns: int
    rows: float
    """`columns` and `rows` count the tiles that span the world at zoom 0."""
    from_south: bool

    def contains_tiles(self, xy: Array, zoom: int) -> bool:
        """Return whether all tile indices `xy` exist at `zoom`."""
        return bool((xy < np.multiply((self.columns, self.rows), 2**zoom)).all())

    def to_north_west_origin(self, xy: Array, zoom: int) -> Array:
        """Return the tile indices `xy` counted from the north-west, and unwrapped across the antimeridian."""
        (x, y), column_count = xy.T, self.columns * 2**zoom
        x = np.where(x < column_count / 2, x + column_count, x) if np.ptp(x) > column_count / 2 else x
        return np.column_stack([x, math.ceil(self.rows * 2**zoom) - 1 - y if self.from_south else y])

    def compute_tiles_to_crs(self, zoom: int) -> Matrix:
        """Return the transform from north-west tile coordinates at `zoom` to the CRS."""
        world = 2 * math.pi * WGS84.a if self.crs == MERCATOR else 360
        side = world / self.columns / 2**zoom
        return np.array([[side, 0, -world / 2], [0, -side, world * self.rows / self.columns / 2], [0, 0, 1]])


TILE_SCHEMES = {
    "xyz": TileScheme(MERCATOR, 1, 1, from_south=False),
    "tms": TileScheme(MERCATOR, 1, 1, from_south=True),
    "xyz-geodetic": TileScheme(GEODETIC, 2, 1, from_south=False),
    "tms-geodetic": TileScheme(GEODETIC, 2, 1, from_south=True),
    "tms-geodetic-360": TileScheme(GEODETIC, 1, 0.5, from_south=True),
}


def choose_scheme(
    tile_set: TileSet, layout: TileLayout, scheme_name: str | None, crs: str | None, default_from_south: bool
) -> TileScheme:
    """Return the scheme of `tile_set`, or raise if it is ambiguous or `layout` contradicts `scheme_name`.

    `crs` is the CRS that the container states, if any. `default_from_south` applies if `layout` is inconclusive.
    """
    if scheme_name and scheme_name not in TILE_SCHEMES:
        raise GeolocError(f"there is no tile scheme called {scheme_name}; choose from {', '.join(TILE_SCHEMES)}")
    zoom = max(tile_set.keys)
    xy, from_south = layout.to_columns_and_rows(tile_set, zoom), layout.from_south
    if from_south is None and not scheme_name and default_from_south:
        from_south = True
    candidates = {
        name: scheme
        for name, scheme in TILE_SCHEMES.items()
        if scheme.contains_tiles(xy, zoom) and from_south in (None, scheme.from_south) and crs in (None, scheme.crs)
    }
    if not candidates:
        raise GeolocError(f"{tile_set.path} has tiles in neither Web Mercator nor the geodetic grid; use a GeoTIFF")
    if scheme_name in candidates:
        return candidates[scheme_name]
    # Rows from the north are the web's own scheme. Those from the south come from tools that write other grids too.
    if not scheme_name and (len(candidates) == 1 or from_south is False):
        return next(iter(candidates.values()))
    cause = (
        f"has tiles whose numbers or edges do not fit {scheme_name}"
        if scheme_name
        else "does not say how its tiles count"
    )
    choices = " or ".join(
        f"{name} if it lies at {_format_position(scheme, xy, zoom)}" for name, scheme in candidates.items()
    )
    raise GeolocError(f"{tile_set.path} {cause}; pass --tile-scheme {choices}")


def _format_position(scheme: TileScheme, xy: Array, zoom: int) -> str:
    """Return the latitude and longitude of the first tile of `xy` under `scheme`, as text."""
    world = Georeference(scheme.crs, 1, 1, scheme.compute_tiles_to_crs(zoom))
    lon, lat = world.to_lon_lat(scheme.to_north_west_origin(xy, zoom)[:1] + 0.5)[0]
    return f"{abs(lat):.2f}° {'NS'[int(lat < 0)]} {abs(lon):.2f}° {'EW'[int(lon < 0)]}"
