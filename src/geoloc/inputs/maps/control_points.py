"""The polynomial fit of a raster's ground control points.

GDAL chooses the degree by the number of points alone, which is ill-conditioned if they lie on two lines or a circle.
"""

import logging
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.polynomial.polynomial import polyvander2d

from geoloc.arrays import Array, Points
from geoloc.errors import GeolocError

MIN_CONTROL_POINTS = 3
MAX_DEGREE = 3
MIN_NOISE_PX = 1.0
"""The assumed error of a control point, however small the residuals are."""
MIN_DEGREE_GAIN = 1.5
"""The factor by which a higher degree must reduce the error, so that noise alone does not select it."""
MIN_OUTLIER_GAIN = 3
"""The factor by which dropping points must reduce the error for them to count as outliers."""
MIN_INLIERS, MAX_OUTLIERS = 5, 20
"""Fewer inliers than this can agree by chance. The limit on outliers bounds the time."""
MAX_ERROR_FRACTION = 0.05
"""A fit whose error exceeds this fraction of the raster's diagonal distorts frames too much to match them."""
RMS_TO_RADIUS95 = math.sqrt(-math.log(0.05))
"""The ratio of the 95th percentile to the RMS of a Rayleigh distribution."""


@dataclass(frozen=True, eq=False)
class Polynomial:
    """A polynomial map of the plane, on coordinates that are normalised by `centre` and `scale`."""

    centre: Array
    scale: Array
    degree: int
    coefficients: Array

    @classmethod
    def fit(cls, sources: Points, targets: Points, degree: int) -> Polynomial:
        """Return the least-squares polynomial of `degree` from `sources` to `targets`."""
        centre, scale = sources.mean(axis=0), np.ptp(sources, axis=0)
        design = _build_design_matrix((sources - centre) / scale, degree)
        return cls(centre, scale, degree, np.linalg.lstsq(design, targets)[0])

    def __call__(self, points: Points) -> Points:
        return _build_design_matrix((points - self.centre) / self.scale, self.degree) @ self.coefficients


@dataclass(frozen=True, eq=False)
class PolynomialTransform:
    """A transform between a raster's pixels and its CRS."""

    to_crs: Polynomial
    to_pixels: Polynomial
    error_px: float
    """The error over the raster, at 95 %."""

    @classmethod
    def fit(
        cls, points_px: Points, points_crs: Points, degree: int, size: tuple[int, int], error_px: float = 0
    ) -> PolynomialTransform:
        """Return the transform of `degree` through the points, for a raster whose width and height are `size`."""
        to_crs, lattice_px = Polynomial.fit(points_px, points_crs, degree), _make_unit_lattice() * size
        # The inverse of a nonlinear polynomial is not one, so it is approximated with a higher degree.
        return cls(to_crs, Polynomial.fit(to_crs(lattice_px), lattice_px, 2 * degree - 1), error_px)


@dataclass(frozen=True, eq=False)
class _Validation:
    """The leave-one-out validation of one degree."""

    degree: int
    error_px: float
    worst_index: int
    """The index of the point with the largest studentised residual."""


def fit_control_points(path: Path, points_px: Points, points_crs: Points, size: tuple[int, int]) -> PolynomialTransform:
    """Return the transform that best predicts left-out points, without outliers. Raise if it is inaccurate."""
    kept = inliers = np.arange(len(points_px))
    current = best = _choose_degree(points_px, points_crs, size)
    for _ in range(min(len(kept) // 3, len(kept) - MIN_INLIERS, MAX_OUTLIERS)):
        kept = np.delete(kept, current.worst_index)
        current = _choose_degree(points_px[kept], points_crs[kept], size)
        if current.error_px * MIN_OUTLIER_GAIN < best.error_px:
            best, inliers = current, kept
    if not best.error_px <= MAX_ERROR_FRACTION * math.hypot(*size):
        raise GeolocError(
            f"the {len(points_px)} control points of {path} disagree, or lie on one line or close together, so they do "
            "not determine its position; correct them, or add points near the corners"
        )
    for column, row in np.delete(points_px, inliers, axis=0):
        logging.getLogger(__name__).warning(
            "the control point at pixel %.0f, %.0f of %s is an outlier, and is ignored", column, row, path
        )
    return PolynomialTransform.fit(points_px[inliers], points_crs[inliers], best.degree, size, best.error_px)


def _choose_degree(points_px: Points, points_crs: Points, size: tuple[int, int]) -> _Validation:
    """Return the validation of the lowest degree that no higher one improves on by `MIN_DEGREE_GAIN`."""
    unit_points, offsets_crs = points_px / size, points_crs - points_crs.mean(axis=0)
    best = _Validation(1, math.inf, 0)
    if not (np.isfinite(points_px).all() and np.isfinite(points_crs).all()):
        return best
    jacobian = np.linalg.lstsq(points_px - points_px.mean(axis=0), offsets_crs)[0]
    if np.linalg.matrix_rank(jacobian) < 2:
        return best
    targets_px = offsets_crs @ np.linalg.inv(jacobian)  # Residuals are in pixels, whatever the unit of the CRS.
    for degree in range(1, MAX_DEGREE + 1):
        design = _build_design_matrix(unit_points, degree)
        point_count, term_count = design.shape
        if np.linalg.matrix_rank(design) < term_count or (degree > 1 and point_count < term_count + 2):
            break
        solver = np.linalg.pinv(design)
        squared_residuals = np.square(targets_px - design @ (solver @ targets_px)).sum(axis=1)
        redundancies = np.maximum(1 - (design * solver.T).sum(axis=1), 1e-6)
        left_out_variance = float(np.mean(squared_residuals / redundancies**2))
        # Left-out points test the fit only where the points are. The leverage extends that to the whole raster.
        weights = _build_design_matrix(_make_unit_lattice(), degree) @ solver
        leverage = float(np.square(weights).sum(axis=1).mean())
        error_px = RMS_TO_RADIUS95 * math.sqrt(left_out_variance + max(left_out_variance, MIN_NOISE_PX**2) * leverage)
        if error_px * MIN_DEGREE_GAIN < best.error_px:
            best = _Validation(degree, error_px, int(np.argmax(squared_residuals / redundancies)))
    return best


def _build_design_matrix(points: Points, degree: int) -> Array:
    """Return the monomials of `points` up to the total `degree`, with one row for each point."""
    powers = np.arange(degree + 1)
    return polyvander2d(points[:, 0], points[:, 1], [degree, degree])[:, np.add.outer(powers, powers).ravel() <= degree]


def _make_unit_lattice() -> Points:
    return np.mgrid[0:1:9j, 0:1:9j].reshape(2, -1).T
