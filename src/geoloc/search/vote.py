"""Hough voting: each nearest map cell of a view's cell votes for the view's offset on the map."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from geoloc.arrays import Array, Points
from geoloc.index.level import Level, Window
from geoloc.index.neighbours import search_exact_neighbours
from geoloc.search.views import Features

NEIGHBOUR_COUNT, PROBE_COUNT = 12, 6
"""The neighbours and the inverted lists that each query retrieves. More of either hardly improve the recall."""
BIN_CELLS = 4
"""The side of a bin, which absorbs errors of heading and scale. Bins overlap by half."""
MAX_EXACT_CELLS = 60_000
"""A search area of up to this many cells is searched exhaustively, which is faster than the inverted file."""
_KEY_STRIDES = np.array([1, 1 << 24, 1 << 48])  # Packs a bin's column, its row and its view into one integer.
_ORIGIN = 1 << 12


@dataclass(frozen=True)
class Votes:
    """For each vote, the index of its view, the offset in cells and the weight."""

    views: Array
    offsets: Points
    weights: Array
    """They decrease with the neighbour's rank."""


@dataclass(frozen=True)
class Peak:
    """A local maximum of one view's votes."""

    view: int
    offset: Points
    """The map cell that the view's origin would lie on."""
    votes: float


def cast_votes(views: Sequence[Features], level: Level, area: Window | None) -> Votes:
    """Return the votes of `views` for offsets on `level`, from neighbours inside `area` if that is given."""
    queries = np.concatenate([view.queries[view.voters] for view in views])
    positions = np.concatenate([view.positions[view.voters] for view in views]).round().astype(int)
    view_indices = np.repeat(np.arange(len(views)), [len(view.voters) for view in views])
    neighbours = _find_neighbours(queries, level, area)
    query, rank = np.nonzero((neighbours[..., 0] >= 0) & _mask_cluster_heads(neighbours))
    offsets, weights = neighbours[query, rank] - positions[query], (2 + rank) ** -0.5
    return Votes(view_indices[query], offsets, weights)


def find_peaks(votes: Votes, count: int) -> list[Peak]:
    """Return up to `count` peaks, best first. The accumulator is sparse, so the map's size does not matter."""
    if not len(votes.weights):
        return []
    half_bin = BIN_CELLS // 2
    keys = np.c_[votes.offsets // half_bin + _ORIGIN, votes.views] @ _KEY_STRIDES
    bins, members = np.unique(
        keys[:, None] - (0, _KEY_STRIDES[0], _KEY_STRIDES[1], _KEY_STRIDES[0] + _KEY_STRIDES[1]), return_inverse=True
    )
    totals = np.bincount(members.ravel(), np.repeat(votes.weights, 4))
    best = np.argpartition(-totals, min(16 * count, len(totals) - 1))[: 16 * count]  # A peak spills into many bins.
    best = best[np.argsort(-totals[best])]
    peaks: dict[tuple[int, int, int], float] = {}
    for (x, y, view), total in zip(
        (bins[best, None] // _KEY_STRIDES % _KEY_STRIDES[1]).tolist(), totals[best].tolist(), strict=True
    ):
        if all(view != other[2] or max(abs(x - other[0]), abs(y - other[1])) >= BIN_CELLS for other in peaks):
            peaks[x, y, view] = total
            if len(peaks) == count:
                break
    return [Peak(view, (np.array([x, y]) - _ORIGIN + 1) * half_bin, total) for (x, y, view), total in peaks.items()]


def _find_neighbours(queries: Array, level: Level, area: Window | None) -> Array:
    """Return the (queries, neighbours, 2) columns and rows, nearest first, with -1 for none inside `area`."""
    if area is None:
        return level.find_nearest_cells(queries, NEIGHBOUR_COUNT, PROBE_COUNT)
    corner = np.array([area.column, area.row])
    if area.width * area.height > MAX_EXACT_CELLS:
        neighbours = level.find_nearest_cells(queries, NEIGHBOUR_COUNT, PROBE_COUNT)
        inside = (neighbours >= corner) & (neighbours - corner < (area.width, area.height))
        return np.where(inside.all(axis=2, keepdims=True), neighbours, -1)
    cells = level.read_cells(area)
    # In a small area, all but the first few neighbours are random.
    count = min(NEIGHBOUR_COUNT, len(cells.positions) // 500 + 1)
    return np.r_[cells.positions + corner, [(-1, -1)]][search_exact_neighbours(queries, cells.valid_vectors, count)]


def _mask_cluster_heads(neighbours: Array) -> Array:
    """Return which `neighbours` have no better one nearby. One vote per cluster stops broad features dominating."""
    x, y = np.ascontiguousarray(neighbours.transpose(2, 1, 0), np.int16)  # Overflow preserves small gaps.
    is_head = np.ones(x.shape, bool)
    for rank in range(1, len(x)):
        x_gaps, y_gaps = abs(x[:rank] - x[rank]), abs(y[:rank] - y[rank])
        is_head[rank] = (np.maximum(x_gaps, y_gaps) > BIN_CELLS).all(axis=0)
    return is_head.T
