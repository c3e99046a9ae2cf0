"""Steerers: linear maps that transform an embedding as rotating or mirroring its image would.

They replace one pass of the encoder for each heading. See Bökman et al., "Steerers: a framework for rotation
equivariant keypoint descriptors", 2024. They are fitted by least squares after training, so any encoder can have them.
"""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from geoloc.arrays import Array, Image

HEADING_STEP_DEG = 30
"""The encoder tolerates a rotation of about half this step."""
HEADING_COUNT = 360 // HEADING_STEP_DEG
FITTED_ROTATIONS = (1, -1, 3, 6, 9)
"""In heading steps: one step each way, and the multiples of 90°. Any other rotation is a product of two."""
PATTERN_COUNT, PATTERN_PX = 5, 224
RIDGE = 1e-2
"""The ridge penalty, as a fraction of the mean variance. It stops large embeddings from overfitting."""


def fit_steerers(embed: Callable[[Array, Array], Array]) -> Array:
    """Fit one matrix to `embed` for each of `FITTED_ROTATIONS`, clockwise, and a last one for a horizontal flip."""
    rng, mask = np.random.RandomState(0), np.ones((1, PATTERN_PX, PATTERN_PX), bool)
    patterns = [_generate_pattern(rng) for _ in range(PATTERN_COUNT)]

    def embed_patterns(transform: Callable[[Image], Image]) -> Array:
        return np.concatenate([embed(transform(image)[None], mask) for image in patterns])

    upright, steerers = embed_patterns(np.asarray), []
    cell_count = upright.shape[1]
    # Only the inscribed circle stays inside the image under every rotation.
    y, x = np.nonzero(np.hypot(*np.indices((cell_count, cell_count)) - (cell_count - 1) / 2) < cell_count / 2 - 1)
    for steps in FITTED_ROTATIONS:
        embeddings = embed_patterns(partial(_rotate_image, steps=steps)).transpose(0, 3, 1, 2)
        targets = np.array(
            [[_rotate_image(channel, -steps) for channel in channels] for channels in embeddings]
        ).transpose(0, 2, 3, 1)
        steerers.append(_fit_ridge_regression(upright[:, y, x], targets[:, y, x]))
    return np.array([*steerers, _fit_ridge_regression(upright, embed_patterns(np.fliplr)[:, :, ::-1])], np.float16)


def expand_steerers(fitted: Array) -> Array:
    """Compose the `fitted` matrices into a (2, HEADING_COUNT, dimensions, dimensions) array.

    The first axis selects no flip or a flip, and the second selects the rotation that follows it.
    """
    forwards, backwards, *right_angles, mirror = fitted.astype(np.float32)
    identity = np.eye(len(mirror), dtype=np.float32)
    rotations = np.roll(
        [step @ right_angle for right_angle in (identity, *right_angles) for step in (backwards, identity, forwards)],
        -1,
        0,
    )
    return np.array([rotations, mirror @ rotations])


def _fit_ridge_regression(sources: Array, targets: Array) -> Array:
    """Return the matrix that maps `sources` to `targets`, regularised towards the identity."""
    sources, targets = (vectors.reshape(-1, vectors.shape[-1]).astype(float) for vectors in (sources, targets))
    moments, ridge = sources.T @ sources, RIDGE * np.square(sources).mean(axis=1).sum() * np.eye(sources.shape[1])
    return np.linalg.solve(moments + ridge, sources.T @ targets + ridge)


def _rotate_image(image: Array, steps: float) -> Array:
    """Rotate the square `image` clockwise about its centre by `steps` heading steps."""
    centre = (len(image) - 1) / 2
    rotation = cv2.getRotationMatrix2D((centre, centre), -steps * HEADING_STEP_DEG, 1)
    return cv2.warpAffine(np.ascontiguousarray(image), rotation, image.shape[:2], borderMode=cv2.BORDER_REFLECT)


def _generate_pattern(rng: np.random.RandomState) -> Image:
    """Generate an image of random blocks at many scales and angles."""
    # Steerers that are fitted to these are as good as those fitted to real imagery.
    image = np.full((PATTERN_PX, PATTERN_PX, 3), 128.0)
    for block_px in (2, 4, 8, 16, 32):
        grey, colour = (rng.randn(PATTERN_PX // block_px, PATTERN_PX // block_px, bands) for bands in (1, 3))
        blocks = np.kron(5 * grey**3 + 2 * colour, np.ones((block_px, block_px, 1)))
        image += block_px**0.3 * _rotate_image(blocks, rng.uniform(0, HEADING_COUNT))
    return image.clip(0, 255).astype(np.uint8)
