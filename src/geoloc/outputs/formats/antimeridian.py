"""Splits lines and rings where they cross longitude ±180°, as RFC 7946 requires."""

import math
from itertools import pairwise

from geoloc.geometry.geodesy import LatLon

Coordinates = list[list[float]]


def split_line(points: list[LatLon]) -> list[Coordinates]:
    """Return the polyline through `points` as `[lon, lat]` parts whose ends meet on the antimeridian."""
    parts = [[_round_position(points[0].lon, points[0].lat)]]
    for start, end in pairwise(points):
        if abs(end.lon - start.lon) > 180:
            edge_lon = math.copysign(180, start.lon)
            lon_span = end.lon + 2 * edge_lon - start.lon
            lat = start.lat + (end.lat - start.lat) * ((edge_lon - start.lon) / lon_span if lon_span else 0)
            parts[-1].append(_round_position(edge_lon, lat))
            parts.append([_round_position(-edge_lon, lat)])
        parts[-1].append(_round_position(end.lon, end.lat))
    return [part for part in parts if len(parts) == 1 or any(abs(lon) < 180 for lon, _ in part)] or parts[:1]


def split_ring(corners: list[LatLon]) -> list[Coordinates]:
    """Return the convex polygon with `corners` as one closed ring for each side of the antimeridian."""
    parts = split_line([*corners, corners[0]])
    if len(parts) > 1 and parts[0][0] == parts[-1][-1]:
        parts[0] = parts.pop()[:-1] + parts[0]
    return [part if part[0] == part[-1] else [*part, part[0]] for part in parts]


def _round_position(lon: float, lat: float) -> list[float]:
    return [round(lon, 7), round(lat, 7)]
