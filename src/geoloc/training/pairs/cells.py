"""Correspondences between the embedding cells of a batch's anchors and positives."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from geoloc.index.cells import CELL_PX, cells_to_pixels, sample_mask_at_cells
from geoloc.training.pairs.sampling import PairBatch, make_index_grid, transform_points

LATTICE_STEP = 2
"""Neighbouring cells see much the same ground, so only every second row and column compete in one softmax."""
LATTICES = [
    (slice(None), slice(row, None, LATTICE_STEP), slice(column, None, LATTICE_STEP))
    for row in range(LATTICE_STEP)
    for column in range(LATTICE_STEP)
]


class CellPairs(NamedTuple):
    """Row i of `anchors` and of `positives` shows the same ground where `valid`. No two valid rows overlap."""

    anchors: Tensor
    positives: Tensor
    sites: Tensor
    valid: Tensor
    """A mask, as dropping rows would make the host wait for a GPU."""


def compute_cell_centres(rows: int, columns: int, device: torch.device) -> Tensor:
    """Return (rows, columns, 2): x and y in pixels."""
    return cells_to_pixels(make_index_grid(rows, columns, device))


def sample_maps(maps: Tensor, points_px: Tensor, side_px: int) -> Tensor:
    """Return (n, rows, columns, channels), interpolated from `maps` that span a square image of `side_px`."""
    grid = (points_px + 0.5) * (2 / side_px) - 1
    return functional.grid_sample(maps.float(), grid, align_corners=False).permute(0, 2, 3, 1)


def find_shared_cells(pairs: PairBatch) -> tuple[Tensor, Tensor]:
    """Return where each anchor cell lies in the positive, and whether both images have data there."""
    cell_count = pairs.anchor.shape[-1] // CELL_PX
    centres_px = compute_cell_centres(cell_count, cell_count, pairs.anchor.device)
    in_positive_px = transform_points(pairs.anchor_to_positive, centres_px)
    has_data = sample_maps(pairs.positive_mask, in_positive_px, pairs.positive.shape[-1])[..., 0] > 0.99
    return in_positive_px, has_data & sample_mask_at_cells((pairs.anchor_mask & pairs.on_site)[:, 0])


def is_first_of_site(pairs: PairBatch) -> Tensor:
    """Return (n, 1, 1): false for a pair whose site occurs earlier in the batch, and may show the same ground."""
    return ~(pairs.site[:, None] == pairs.site).tril(-1).any(1)[:, None, None]


def split_into_lattices(pairs: PairBatch, anchors: Tensor, positives: Tensor) -> list[CellPairs]:
    """Return the corresponding embeddings for each of `LATTICES`, so that overlapping ground is never a negative."""
    in_positive_px, shared = find_shared_cells(pairs)
    columns = (
        anchors.permute(0, 2, 3, 1),
        functional.normalize(sample_maps(positives, in_positive_px, pairs.positive.shape[-1]), dim=-1),
        pairs.site[:, None, None].expand_as(shared),
        shared & is_first_of_site(pairs),
    )
    return [CellPairs(*(column[lattice].flatten(0, 2) for column in columns)) for lattice in LATTICES]
