"""The definition of right and wrong fixes, and the score of one flight. It needs only the plain install."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from geoloc.arrays import Array, Mask
from geoloc.geometry.geodesy import LatLon
from geoloc.results import Fix

RIGHT_FIX_M, WRONG_FIX_M = 30.0, 60.0


@dataclass(frozen=True)
class FlightScore:
    """The position errors of a sequence of frames.

    A fix is right within `right_fix_m` of the truth, wrong beyond `wrong_fix_m`, and imprecise in between.
    """

    errors_m: Array
    """Infinite for a frame with no fix."""
    is_fix: Mask
    right_fix_m: float = RIGHT_FIX_M
    wrong_fix_m: float = WRONG_FIX_M
    radius_coverage: float = np.nan
    """The fraction of fixes whose error is within their own `radius95_m`."""

    @classmethod
    def from_errors(cls, errors_m: Array) -> Self:
        """Score `errors_m`, in which a frame with no fix is NaN or infinite."""
        is_fix = np.isfinite(errors_m)
        return cls(np.where(is_fix, errors_m, np.inf), is_fix)

    @classmethod
    def from_results(cls, results: Iterable[object], true_positions: Iterable[LatLon]) -> Self:
        """Score the locator's `results` against `true_positions`, which are in the same order."""
        pairs = [
            (result.position.compute_distance_m(truth), result.radius95_m) if isinstance(result, Fix) else (np.inf, 0.0)
            for result, truth in zip(results, true_positions, strict=True)
        ]
        errors_m, radii_m = np.reshape(pairs, (-1, 2)).T
        is_fix = np.isfinite(errors_m)
        return cls(
            errors_m, is_fix, radius_coverage=np.mean(errors_m <= radii_m, where=is_fix) if any(is_fix) else np.nan
        )

    @property
    def is_right(self) -> Mask:
        return self.errors_m <= self.right_fix_m

    @property
    def is_wrong(self) -> Mask:
        return self.is_fix & (self.errors_m > self.wrong_fix_m)

    @property
    def is_imprecise(self) -> Mask:
        return self.is_fix & ~self.is_right & ~self.is_wrong

    @property
    def right_fraction(self) -> float:
        return float(self.is_right.mean())

    @property
    def wrong_count(self) -> int:
        return int(self.is_wrong.sum())

    @property
    def median_fix_error_m(self) -> float:
        return float(np.median(self.errors_m[self.is_fix])) if self.is_fix.any() else np.nan

    def __str__(self) -> str:
        coverage = "" if np.isnan(self.radius_coverage) else f", in radius {self.radius_coverage:.0%}"
        return (
            f"{len(self.errors_m)} frames, right {self.right_fraction:.1%}, imprecise {self.is_imprecise.sum()}, "
            f"wrong {self.wrong_count}, median {self.median_fix_error_m:.1f} m{coverage}"
        )
