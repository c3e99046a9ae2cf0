"""Estimates the noise of map correspondences from their residuals."""

import math
from dataclasses import dataclass

import numpy as np

from geoloc.arrays import Array
from geoloc.geometry.matches import GroundMatches

MIN_SIGMA_PX = 0.15
"""No matcher is more precise than this, however small its residuals are."""
RELIEF_SIGMA_PX = 0.6
"""Noise above this comes from roofs, trees and hills. They displace many matches together, so it does not average."""
OUTLIER_VARIANCES = 6
"""A match with this squared residual, which 5 % of Gaussian errors exceed, has a quarter of the full weight."""
MATCHES_PER_BLOCK = 12
"""Enough matches to measure whether neighbouring residuals are correlated."""


@dataclass(frozen=True)
class NoiseModel:
    """The variance and the robust weights of a set of matches."""

    variance_m2: float
    """The variance of one match along each axis."""
    weights: Array
    """From 0 to 1. Their sum is the effective sample size: the equivalent count of independent matches."""

    @classmethod
    def from_residuals(cls, residuals_m: Array, matches: GroundMatches) -> NoiseModel:
        """Estimate the variance from the median of `residuals_m` (east + i north), with Geman-McClure weights."""
        squares_m2, pixel_m2 = np.abs(residuals_m) ** 2, matches.resolution_m**2
        variance_m2 = np.sort(squares_m2)[len(squares_m2) // 2] / (2 * math.log(2)) + MIN_SIGMA_PX**2 * pixel_m2
        weights = (1 + squares_m2 / (OUTLIER_VARIANCES * variance_m2)) ** -2
        relief_factor = 1 + variance_m2 / (RELIEF_SIGMA_PX**2 * pixel_m2)
        return cls(float(variance_m2), weights / (_estimate_redundancy(residuals_m * weights, matches) * relief_factor))


def _estimate_redundancy(residuals: Array, matches: GroundMatches) -> float:
    """Return how many matches equal one independent match, from the correlation of `residuals` within image blocks."""
    side = math.ceil(math.sqrt(len(residuals) / MATCHES_PER_BLOCK))
    column, row = (((axis - axis.min()) * (side / (np.ptp(axis) + 1e-9))).astype(int) for axis in matches.in_unit.T)
    block_power = sum((np.bincount(row * side + column, axis) ** 2).sum() for axis in (residuals.real, residuals.imag))
    return max(block_power / (np.vdot(residuals, residuals).real + 1e-30), 1)
