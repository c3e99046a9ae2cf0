"""The radius of the circle that contains 95 % of a position error."""

import numpy as np

from geoloc.arrays import Array, Matrix, Points

SIGMAS_IN_RADIUS95 = 2.45
"""For an isotropic 2-D Gaussian."""
SIGMAS_IN_INTERVAL95 = 1.96
"""For a 1-D Gaussian."""
MIN_COMPONENT_PROBABILITY = 0.001
"""Less probable components of a mixture are not sampled."""

_RANKS = np.arange(200) + 0.5
_NORMAL_SAMPLES = np.sqrt(-2 * np.log(_RANKS / len(_RANKS))) * np.array(
    [function(_RANKS * np.pi * (3 - np.sqrt(5))) for function in (np.cos, np.sin)]
)
"""Deterministic samples of a standard 2-D Gaussian, on a golden-angle spiral."""


def compute_radius95_m(covariance_m2: Matrix) -> float:
    """Return the 95 % radius of a zero-mean Gaussian, interpolated between the 1-D and the isotropic case."""
    minor, major = np.sqrt(np.maximum(np.linalg.eigvalsh(covariance_m2), 1e-12))
    return float(major * (SIGMAS_IN_INTERVAL95 + (SIGMAS_IN_RADIUS95 - SIGMAS_IN_INTERVAL95) * (minor / major) ** 3))


def compute_mixture_radius95_m(probabilities: Array, means_m: Points, covariances_m2: Array) -> float:
    """Return the 95 % radius, around the origin, of a mixture of 2-D Gaussians."""
    kept = probabilities > MIN_COMPONENT_PROBABILITY
    samples_m = means_m[kept, :, None] + np.linalg.cholesky(covariances_m2[kept]) @ _NORMAL_SAMPLES
    distances_m, weights = np.hypot(samples_m[:, 0], samples_m[:, 1]).ravel(), probabilities[kept].repeat(len(_RANKS))
    return float(np.quantile(distances_m, 0.95, weights=weights, method="inverted_cdf"))


def scale_to_radius95(covariance: Array, radius_m: float) -> Array:
    """Return `covariance` scaled so that its first two parameters, east and north, have the 95 % radius `radius_m`."""
    return covariance * (radius_m / compute_radius95_m(covariance[:2, :2])) ** 2
