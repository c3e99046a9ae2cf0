"""Exposure compensation: a robust least-squares fit of each photo's gain and each camera's vignetting.

In each colour channel, the log of a pixel is the log of the ground's colour, plus a low-order polynomial of the photo,
plus one of higher order that a camera's overlapping photos share. Differences between two photos of one ground point
eliminate the ground.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from geoloc.arrays import Array, Matrix, Points
from geoloc.outputs.rasters.photo import MosaicPhoto

PHOTO_SIGMAS = np.array([0.15, 0.03, 0.03, 0.03])
"""The priors of a photo's terms: 1, x, y and r². They also keep the gain from drifting across a flight."""
CAMERA_SIGMAS = np.array([0.03, 0.03, 0.5, 0.1, 0.1, 0.3, 0.2, 0.06, 0.06])
"""The priors of a camera's terms: x, y, r², x² - y², xy, r⁴, r⁶, and the line of sight's east and north. The ground is
brighter away from the sun in every photo, which without the last two would read as gains that rise across a flight."""
SAMPLE_SIGMA = 0.1
"""Of the log ratio of two photos at one point. It exceeds the noise, because nearby samples share their errors."""
CAUCHY_SCALES = (np.inf, 0.1, 0.05, 0.03)
"""One for each iteration. Larger residuals come from misalignment, moving objects, cloud shadows and glints."""
HIGHLIGHT_PERCENTILE, MAX_HIGHLIGHT_LEVEL = 99.5, 250
"""Overlapping photos are darkened together, if this percentile of their compensated samples would exceed this level."""


@dataclass(frozen=True)
class ColourSamples:
    """One photo's (n, 3) `log_colours` at the lattice cells `cells`, which it shows at `points_unit`."""

    cells: Array
    points_unit: Points
    log_colours: Array


@dataclass(frozen=True, slots=True)
class ExposureModel:
    """The log gain that a photo applied to the ground's colours, with one column of coefficients for each channel."""

    photo_coefficients: Array
    camera_coefficients: Array
    unit_to_world: Matrix

    def compute_log_gains(self, points_unit: Array) -> Array:
        """Return the log gain of each channel at `points_unit`, which may have any leading shape."""
        photo_terms, camera_terms = _compute_terms(points_unit, self.unit_to_world)
        return (photo_terms @ self.photo_coefficients + camera_terms @ self.camera_coefficients).astype(np.float32)


def estimate_exposures(photos: Sequence[MosaicPhoto], samples: Sequence[ColourSamples]) -> list[ExposureModel]:
    """Return the model of each of `photos`, given its `samples`. A photo that overlaps nothing is left unchanged."""
    photo_count, units_to_world = len(photos), [photo.projection.unit_to_world for photo in photos]
    photo_indices = np.repeat(np.arange(photo_count), [len(sample.cells) for sample in samples])
    cells = np.concatenate([sample.cells for sample in samples])
    log_colours = np.concatenate([sample.log_colours for sample in samples])
    # Chaining each cell's samples, in random order, takes a number of pairs that is linear in the overlap.
    order = np.lexsort((np.random.default_rng(0).random(len(cells)), *cells.T))
    is_pair = (cells[order[:-1]] == cells[order[1:]]).all(axis=1)
    first, second = order[:-1][is_pair], order[1:][is_pair]
    overlaps = scipy.sparse.coo_array(
        (np.ones(len(first)), (photo_indices[first], photo_indices[second])), (photo_count,) * 2
    )
    components = scipy.sparse.csgraph.connected_components(overlaps, directed=False)[1]
    cameras, camera_indices = np.unique(
        np.c_[components, [photo.size for photo in photos]], axis=0, return_inverse=True
    )

    terms = map(_compute_terms, [sample.points_unit for sample in samples], units_to_world, strict=True)
    photo_terms, camera_terms = map(np.concatenate, zip(*terms, strict=True))
    blocks = [
        _build_block_matrix(photo_terms, photo_indices, photo_count),
        _build_block_matrix(camera_terms, camera_indices[photo_indices], len(cameras)),
    ]
    design = scipy.sparse.hstack(blocks, format="csr")
    sigmas = np.r_[np.tile(PHOTO_SIGMAS, photo_count), np.tile(CAMERA_SIGMAS, len(cameras))]
    solution = _solve_robustly(design[first] - design[second], log_colours[first] - log_colours[second], sigmas)
    by_photo = solution[: blocks[0].shape[1]].reshape(photo_count, -1, 3)
    by_camera = solution[blocks[0].shape[1] :].reshape(len(cameras), -1, 3)
    brightness, sample_components = (log_colours - design @ solution).max(axis=1), components[photo_indices]
    for component in np.unique(sample_components):
        highlight = np.percentile(brightness[sample_components == component], HIGHLIGHT_PERCENTILE)
        by_photo[components == component, 0] += max(highlight - np.log(MAX_HIGHLIGHT_LEVEL), 0)
    return list(map(ExposureModel, by_photo, by_camera[camera_indices], units_to_world, strict=True))


def _compute_terms(points_unit: Array, unit_to_world: Matrix) -> tuple[Array, Array]:
    """Return the terms of a photo's polynomial and of a camera's. All but the constant are 0 at the image's centre."""
    x, y = np.moveaxis(2 * points_unit.clip(0, 1) - 1, -1, 0)
    r2 = (x * x + y * y) / 2
    axis_length = np.linalg.norm(unit_to_world @ (0.5, 0.5, 1))
    east, north = ((x * along_x + y * along_y) / (2 * axis_length) for along_x, along_y in unit_to_world[:2, :2])
    photo_terms = [np.ones_like(x), x, y, r2]
    camera_terms = [x, y, r2, x * x - y * y, x * y, r2**2, r2**3, east, north]
    return np.stack(photo_terms, axis=-1), np.stack(camera_terms, axis=-1)


def _build_block_matrix(terms: Array, block_indices: Array, block_count: int) -> scipy.sparse.csr_array:
    """Return the matrix that has each row of `terms` in the block of columns that `block_indices` gives."""
    shape = len(terms), block_count * terms.shape[1]
    return scipy.sparse.bsr_array((terms[:, None], block_indices, np.arange(len(terms) + 1)), shape).tocsr()


def _solve_robustly(jacobian: scipy.sparse.csr_array, log_ratios: Array, sigmas: Array) -> Array:
    """Return the coefficients that explain `log_ratios`, with zero-mean priors of `sigmas`, by IRLS."""
    prior, solution = scipy.sparse.diags_array((SAMPLE_SIGMA / sigmas) ** 2), np.zeros((len(sigmas), 3))
    for scale in CAUCHY_SCALES:
        squared_residuals = np.square(jacobian @ solution - log_ratios).mean(axis=1)
        weighted = jacobian.T @ scipy.sparse.diags_array(1 / (1 + squared_residuals / scale**2))
        normal = (weighted @ jacobian + prior).tocsc()
        factors = scipy.sparse.linalg.splu(
            normal, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )
        solution = factors.solve(weighted @ log_ratios)
    return solution
