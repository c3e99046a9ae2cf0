"""PCA whitening, which suppresses what an area's cells have in common and amplifies what distinguishes them."""

from dataclasses import dataclass

import numpy as np

from geoloc.arrays import Array
from geoloc.index.cells import normalise_vectors

DIMENSIONS = 80
VARIANCE_FLOOR = 0.05
"""The regulariser, as a fraction of the mean variance. It stops noisy directions from being amplified."""


@dataclass(frozen=True)
class Whitening:
    """A whitening transform. The field names are stored keys."""

    mean: Array
    projection: Array

    @classmethod
    def fit(cls, embeddings: Array, dimensions: int = DIMENSIONS) -> Whitening:
        """Fit a transform to the rows of `embeddings`, keeping at most `dimensions` principal components."""
        embeddings = np.asarray(embeddings, np.float32)
        centred = embeddings - (mean := embeddings.mean(axis=0, dtype=float).astype(np.float32))
        variances, axes = np.linalg.eigh((centred.T @ centred).astype(float) / len(centred))
        dimensions = min(dimensions, len(variances) // 2 * 2)  # Two are stored in a byte.
        variances, axes = np.maximum(variances[-dimensions:], 1e-12), axes[:, -dimensions:]
        scales = (variances + VARIANCE_FLOOR * variances.mean()) ** -0.5
        return cls(mean, np.ascontiguousarray(axes * scales, np.float32))

    def __call__(self, embeddings: Array) -> Array:
        """Return `embeddings` whitened along the last axis, as unit vectors."""
        return normalise_vectors(_multiply_flattened(np.asarray(embeddings, np.float32) - self.mean, self.projection))

    def to_encoder_axes(self, whitened: Array) -> Array:
        """Rotate `whitened` vectors back to the encoder's axes (ZCA), which are the same in every area."""
        return _multiply_flattened(whitened, normalise_vectors(self.projection.T))


def _multiply_flattened(vectors: Array, matrix: Array) -> Array:
    """Return `vectors @ matrix` as one matrix product. NumPy would compute one for each row of an image."""
    return (vectors.reshape(-1, len(matrix)) @ matrix).reshape(*vectors.shape[:-1], matrix.shape[1])
