"""The cost volume between a view's cells and the map's."""

import numpy as np

from geoloc.arrays import Array, Mask
from geoloc.index.cells import Cells

SEARCH_RADIUS_CELLS = 3
"""The search radius for a cell's match: the distance that half a heading step moves a view's corner."""
WINDOW_SIDE = 2 * SEARCH_RADIUS_CELLS + 1
CHANNEL_COUNT = 2 * WINDOW_SIDE**2
_ROW_OFFSETS, _COLUMN_OFFSETS = np.divmod(np.arange(WINDOW_SIDE**2), WINDOW_SIDE)


def cost_volume(queries: Array, valid: Mask, patch: Cells) -> Array:
    """Return the (rows, columns, channels) cost volume of the `valid` cells against `patch`.

    `patch` extends `SEARCH_RADIUS_CELLS` past the view on every side. For each offset, a cell has its cosine similarity
    with the map, and the margin by which that misses being a mutual best match. Neither depends on the encoder's basis,
    so one matcher serves every encoder.
    """
    similarity = queries @ patch.vectors.reshape(-1, patch.vectors.shape[2]).T
    y, x = np.argwhere(valid).T[..., None]
    patch_indices = (y + _ROW_OFFSETS) * patch.valid.shape[1] + x + _COLUMN_OFFSETS
    cosines = np.take_along_axis(similarity, patch_indices, axis=1)
    mutual_margins = (
        2 * cosines - similarity.max(axis=1, keepdims=True) - similarity.max(axis=0, initial=0)[patch_indices]
    )
    volume = np.zeros((*valid.shape, CHANNEL_COUNT), np.float32)
    volume[valid] = np.concatenate([cosines, mutual_margins], axis=1)
    return volume
