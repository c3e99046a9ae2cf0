"""95 % confidence intervals. All but the cluster bootstrap assume independent frames."""

import math

import numpy as np
from scipy import stats

from geoloc.arrays import Array

Z_SCORE = stats.norm.ppf(0.975)
RESAMPLE_COUNT = 2000


def compute_wilson_interval(successes: Array) -> tuple[float, float]:
    """Return the Wilson score interval of the fraction of `successes` that are true."""
    return tuple(stats.binomtest(np.count_nonzero(successes), len(successes)).proportion_ci(method="wilson"))


def compute_gain_interval(successes: Array, reference_successes: Array) -> tuple[float, float]:
    """Return the Bonett-Price interval of the difference of two paired proportions."""
    differences = np.append(successes.astype(float) - reference_successes, [1, -1])  # One added win and one loss.
    centre, half_width = differences.mean(), Z_SCORE * differences.std() / math.sqrt(len(differences))
    return max(centre - half_width, -1), min(centre + half_width, 1)


def compute_median_interval(errors_m: Array) -> tuple[float, float]:
    """Return the order-statistic interval of the median of `errors_m`. Too few frames give zero to infinity."""
    ordered, total = np.r_[0, np.sort(errors_m), np.inf], len(errors_m)
    rank = max(math.floor((total + 1 - Z_SCORE * math.sqrt(total)) / 2), 0)
    return float(ordered[rank]), float(ordered[total + 1 - rank])


def compute_bootstrap_interval(values: Array, cluster_labels: Array) -> tuple[float, float]:
    """Return the interval of the mean of `values`, from a bootstrap that resamples whole clusters."""
    cluster_indices = np.unique_inverse(cluster_labels).inverse_indices
    sums, counts = np.bincount(cluster_indices, values), np.bincount(cluster_indices)
    resamples = np.random.default_rng(0).integers(len(sums), size=(RESAMPLE_COUNT, len(sums)))
    low, high = np.quantile(sums[resamples].sum(axis=1) / counts[resamples].sum(axis=1), [0.025, 0.975])
    return float(low), float(high)
