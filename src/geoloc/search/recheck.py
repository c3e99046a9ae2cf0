"""Further evidence for a close case: how well the frame and the map correlate, cell by cell, at the converged pose.

One correlation uses the index's encoder. The other uses a second encoder, which did not choose the candidate.
"""

import cv2
import numpy as np

from geoloc.arrays import Array, Mask, Matrix
from geoloc.geometry.homography import build_translation
from geoloc.index.cells import CELL_PX, normalise_vectors, sample_mask_at_cells
from geoloc.matching.matcher import MaskedImage
from geoloc.runtime.embedder import Embedder, open_second_embedder
from geoloc.search.acceptance import Correlations
from geoloc.search.align import compute_view_window
from geoloc.search.refine import FineMatches

ENCODER_SIZE_PX, SECOND_ENCODER_SIZE_PX = (256, 128), (128, 128)
"""The sizes to which both images are resampled: about a large view, and one window of the transformer."""
MAP_MARGIN_CELLS = 4
MIN_DISTRACTOR_CELLS = 2
"""The minimum distance of a distractor from the aligned cell. Nearer cells share too much ground."""
VARIANCE_FLOOR = 0.3
"""The regulariser of each image's whitening, as a fraction of its mean variance."""
MIN_CELL_COUNT = 40
"""Fewer shared cells have too few distractors, which would inflate the score."""


def measure_correlations(fine: FineMatches, embedder: Embedder) -> Correlations | None:
    """Return the correlations of the view of `fine` with the map under it, or None if they barely overlap."""
    patch = MaskedImage(*fine.level.read_image(compute_view_window(fine.view, MAP_MARGIN_CELLS)))
    pair, second_pair = (_resample_pair(fine, patch, size_px) for size_px in (ENCODER_SIZE_PX, SECOND_ENCODER_SIZE_PX))
    if sample_mask_at_cells(second_pair[1]).sum() < MIN_CELL_COUNT:
        return None
    second_embedder = open_second_embedder(embedder.device)
    return Correlations(_correlate_pair(embedder, *pair), _correlate_pair(second_embedder, *second_pair))


def _correlate_pair(embedder: Embedder, images: Array, mask: Mask) -> float:
    in_view, in_map = embedder(images, np.stack([mask, mask]))
    return compute_correlation_score(in_view, in_map, sample_mask_at_cells(mask))


def compute_correlation_score(first: Array, second: Array, valid: Mask) -> float:
    """Return the mean margin, in tenths, by which a cell's cosine with its aligned cell exceeds any distractor's.

    `first` and `second` are (rows, columns, dimensions) embeddings, of which only the `valid` cells count.
    """
    cosines, positions = _whiten_cells(first[valid]) @ _whiten_cells(second[valid]).T, np.argwhere(valid)
    is_distractor = np.abs(positions - positions[:, None]).max(axis=2) >= MIN_DISTRACTOR_CELLS
    return 10 * float((cosines.diagonal() - cosines.max(axis=1, where=is_distractor, initial=-1)).mean())


def _whiten_cells(embeddings: Array) -> Array:
    """Return `embeddings` as unit vectors, whitened by their own moments without a change of axes (ZCA)."""
    centred = embeddings - embeddings.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    scales = (variances.clip(0) + VARIANCE_FLOOR * variances.mean() + 1e-12) ** -0.5
    return normalise_vectors(centred @ (axes * scales) @ axes.T)


def _resample_pair(fine: FineMatches, patch: MaskedImage, size_px: tuple[int, int]) -> tuple[Array, Mask]:
    """Return the smallest rectangle around the view and the same ground in `patch`, at `size_px`, and their mask."""
    view, (width, height) = fine.view, size_px
    corners_px = cv2.boxPoints(cv2.minAreaRect(view.outline_px.astype(np.float32)))
    first_side_px, second_side_px = np.linalg.norm(np.diff(corners_px[:3], axis=0), axis=1)
    corners_px = np.roll(corners_px, int(first_side_px > second_side_px), 0)  # The longer side becomes the width.
    target_px = np.array([[0, height], [0, 0], [width, 0]], np.float32) - 0.5
    target_to_view = np.vstack([cv2.getAffineTransform(target_px, corners_px[:3]), (0, 0, 1)])
    view_to_patch = build_translation(*2 * [MAP_MARGIN_CELLS * CELL_PX]) @ fine.fit.view_to_map
    in_view = _warp_image(MaskedImage(view.image, view.mask), target_to_view, size_px)
    in_patch = _warp_image(patch, view_to_patch @ target_to_view, size_px)
    return np.stack([in_view.image, in_patch.image]), in_view.mask & in_patch.mask


def _warp_image(source: MaskedImage, target_to_source: Matrix, size_px: tuple[int, int]) -> MaskedImage:
    image, coverage = (
        cv2.warpPerspective(array, target_to_source, size_px, flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR)
        for array in (source.image, source.mask * np.uint8(255))
    )
    return MaskedImage(image, coverage == 255)
