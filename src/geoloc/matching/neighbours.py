"""Mutual nearest-neighbour matching of descriptors."""

import numpy as np

from geoloc.arrays import Array


def match_mutual_nearest(first: Array, second: Array, max_ratio: float | None = None) -> tuple[Array, Array]:
    """Return the row indices in `first` and in `second` of the descriptors that are each other's nearest neighbour.

    Descriptors must have unit length. With `max_ratio`, a match must also pass Lowe's ratio test: its distance is
    below that fraction of the distance to the second-nearest row of `second`.
    """
    if not len(first) or len(second) < (2 if max_ratio else 1):
        return np.zeros(0, int), np.zeros(0, int)
    cosines = first @ second.T
    rows, nearest = np.arange(len(first)), cosines.argmax(axis=1)
    best = cosines[rows, nearest]
    kept = best == cosines.max(axis=0)[nearest]
    if max_ratio:  # The squared distance between unit vectors is 2 (1 - cosine).
        cosines[rows, nearest] = -1
        kept &= 1 - best < max_ratio**2 * (1 - cosines.max(axis=1))
    return np.flatnonzero(kept), nearest[kept]
