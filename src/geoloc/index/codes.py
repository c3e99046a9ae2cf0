"""4-bit scalar quantisation of whitened embeddings. Its error is far below the change between two dates."""

import numpy as np

from geoloc.arrays import Array
from geoloc.index.cells import normalise_vectors

STEP = 0.335
"""The quantisation step in standard deviations, which is optimal for 16 uniform levels of a normal variable."""

_VALUES = np.stack([np.arange(256) % 16, np.arange(256) // 16], axis=1).astype(np.float32) - 7.5
_PAIRS = _VALUES.view(np.uint64).ravel()  # One look-up gives both values of a byte.


def pack_codes(vectors: Array) -> Array:
    """Quantise unit `vectors`, two dimensions to a byte. The length of their last axis must be even."""
    steps = np.clip(vectors * (vectors.shape[-1] ** 0.5 / STEP) + 8, 0, 15).astype(np.uint8)
    return steps[..., ::2] + 16 * steps[..., 1::2]


def unpack_codes(codes: Array) -> Array:
    """Return the unit vectors that `codes` represent."""
    return normalise_vectors(_PAIRS.take(codes).view(np.float32))
