"""Compares a candidate's homography with the frame's telemetry."""

import cmath
import math

import numpy as np

from geoloc.arrays import Matrix
from geoloc.frame import Frame
from geoloc.geometry.homography import compute_ground_outline, compute_jacobian
from geoloc.geometry.rectify import MAX_DEPTH_RATIO
from geoloc.search.hypotheses import compute_prior_footprint

TELEMETRY_SIGMA = 0.25
"""The error of a correct telemetry value, in radians or as a log ratio."""
OUTLIER_PROBABILITY = 0.1
"""The probability that a telemetry value is uninformative. It bounds the penalty for a wrong value."""


def compute_telemetry_agreement(frame: Frame, unit_to_plane: Matrix) -> float:
    """Return the log likelihood ratio of the telemetry under a true and under a false `unit_to_plane`."""
    ratios = (
        span * math.exp(-((error / TELEMETRY_SIGMA) ** 2) / 2) / TELEMETRY_SIGMA / math.tau**0.5
        for error, span in _compute_errors(frame, unit_to_plane)
    )
    return sum(math.log(OUTLIER_PROBABILITY + (1 - OUTLIER_PROBABILITY) * ratio) for ratio in ratios)


def contradicts_telemetry(frame: Frame, unit_to_plane: Matrix) -> bool:
    """Return whether the pitch, heading or scale of `unit_to_plane` is more than 2σ from the telemetry's."""
    return any(abs(error) > 2 * TELEMETRY_SIGMA for error, _ in _compute_errors(frame, unit_to_plane))


def _compute_errors(frame: Frame, unit_to_plane: Matrix) -> list[tuple[float, float]]:
    """Return the errors of foreshortening, rotation and scale at the view's centre, relative to the telemetry.

    Each error is paired with the width of its uniform distribution for a false candidate.
    """
    telemetry, centre = frame.telemetry, compute_ground_outline(unit_to_plane, MAX_DEPTH_RATIO).mean(axis=0)
    with np.errstate(all="ignore"):  # The telemetry may put that point on the horizon.
        found, expected = (
            compute_jacobian(unit_to_plane, centre),
            compute_jacobian(compute_prior_footprint(frame).unit_to_plane, centre),
        )
    (a, b), (c, d) = found @ np.linalg.pinv(np.nan_to_num(expected, posinf=0, neginf=0))
    conformal, shear = complex(a + d, c - b) + 1e-12, complex(a - d, c + b)
    errors = [(2 * abs(shear / conformal), math.log(4))]
    if telemetry.heading_deg is not None:
        errors.append((cmath.phase(conformal), 2 * math.pi))
    if telemetry.height_m and telemetry.hfov_deg:
        errors.append((math.log(abs(conformal) / 2), math.log(16)))
    return errors
