"""Inference of the axis order and row direction of tile indices, from the edges of adjacent tiles."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from geoloc.arrays import Array
from geoloc.errors import GeolocError

MAX_SEAMS = 48
"""The number of seams that are sampled along each axis."""
MAX_SEAM_RATIO = 0.6
"""Edges that join differ by less than this fraction of the difference between any other two edges."""
MIN_VOTE_RATIO = 4
"""The ratio of seam votes that decides a question."""
MIN_BREAK_RATIO, MIN_BREAK_GREY_LEVELS = 3, 5
"""Edges do not join if they differ by this multiple of the step inside a tile, plus a margin for JPEG blocks."""
BELOW, ABOVE, RIGHT, DISJOINT, INCONCLUSIVE = range(5)
"""Where the tile with the higher index lies, relative to its neighbour."""


@dataclass(frozen=True)
class TileSet:
    """The tiles of a directory or a database."""

    path: Path
    keys: dict[int, dict[tuple[int, int], Any]]
    """For each zoom level, finest first, the argument of `read_tile` by the tile's two stored indices."""
    read_tile: Callable[[Any], PIL.Image.Image]
    """Returns a tile as RGBA. It can be pickled."""


@dataclass(frozen=True)
class TileLayout:
    """The meaning of the stored indices of a `TileSet`."""

    is_row_first: bool
    from_south: bool | None
    """Whether rows count from the south, or `None` if the edges are inconclusive."""

    def to_columns_and_rows(self, tile_set: TileSet, zoom: int) -> Array:
        """Return the column and row of each tile of level `zoom`."""
        indices = np.array(list(tile_set.keys[zoom]))
        return indices[:, ::-1] if self.is_row_first else indices


def decode_tile(source: Path | io.BytesIO, name: str) -> PIL.Image.Image:
    """Return the image in `source` as RGBA. `name` identifies it in the error message."""
    try:
        with PIL.Image.open(source, formats=["PNG", "JPEG", "WEBP"]) as tile:
            return tile.convert("RGBA")
    except (OSError, PIL.Image.DecompressionBombError) as error:
        raise GeolocError(f"{name} is truncated, damaged or not an image; fetch it again or delete it") from error


def detect_layout(tile_set: TileSet) -> TileLayout:
    """Return the layout in which the edges of `tile_set` join. Raise if they join in none."""
    first, second = (_count_seam_votes(tile_set, step) for step in [(1, 0), (0, 1)])
    if any(votes[DISJOINT] > MIN_VOTE_RATIO * max(votes[:DISJOINT].sum(), 1) for votes in (first, second)):
        raise GeolocError(
            f"{tile_set.path} has tiles whose edges join neither as z/x/y nor as z/y/x, with xyz or tms rows; "
            "export it again, or use a GeoTIFF"
        )
    is_row_first = _decide_vote(first[:RIGHT].sum() + second[RIGHT], second[:RIGHT].sum() + first[RIGHT])
    row_votes = first if is_row_first else second
    from_south = None if is_row_first is None else _decide_vote(row_votes[ABOVE], row_votes[BELOW])
    return TileLayout(bool(is_row_first), from_south)


def _decide_vote(votes_for: int, votes_against: int) -> bool | None:
    """Return the outcome of a vote, or `None` if neither side has `MIN_VOTE_RATIO` times the other's votes."""
    if max(votes_for, votes_against) > MIN_VOTE_RATIO * min(votes_for, votes_against):
        return bool(votes_for > votes_against)
    return None


def _count_seam_votes(tile_set: TileSet, step: tuple[int, int]) -> Array:
    """Return the count of each result of `_classify_seam`, over a sample of tiles whose indices differ by `step`."""
    pairs = [
        (key, keys[neighbour])
        for keys in tile_set.keys.values()
        for (first, second), key in keys.items()
        if (neighbour := (first + step[0], second + step[1])) in keys
    ]
    results = [_classify_seam(*map(tile_set.read_tile, pair)) for pair in pairs[:: len(pairs) // MAX_SEAMS + 1]]
    return np.bincount(np.array(results, int), minlength=INCONCLUSIVE + 1)


def _classify_seam(tile: PIL.Image.Image, neighbour: PIL.Image.Image) -> int:
    """Return `BELOW`, `ABOVE` or `RIGHT` for where `neighbour` joins `tile`, or `DISJOINT` or `INCONCLUSIVE`."""
    first, second = np.asarray(tile, np.int16), np.asarray(neighbour.resize(tile.size), np.int16)
    edges = [(first[-1], second[0]), (first[0], second[-1]), (first[:, -1], second[:, 0])]
    # Two uniform edges match whether or not they are adjacent.
    differences = [
        np.abs(one - other).mean() if np.ptp(one, axis=0).any() or np.ptp(other, axis=0).any() else np.inf
        for one, other in edges
    ]
    smallest, second_smallest, largest = sorted(differences)
    max_join_difference = MIN_BREAK_RATIO * np.abs(np.diff(first, axis=0)).mean() + MIN_BREAK_GREY_LEVELS
    if smallest < MAX_SEAM_RATIO * second_smallest and smallest <= max_join_difference:
        return differences.index(smallest)
    return DISJOINT if smallest > max_join_difference and np.isfinite(largest) else INCONCLUSIVE
