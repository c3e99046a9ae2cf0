"""Map correspondences, which the search passes to the pose fit."""

from dataclasses import dataclass, replace

import numpy as np

from geoloc.arrays import Array, Matrix, Points
from geoloc.geometry.homography import apply


@dataclass(frozen=True)
class GroundMatches:
    """Points of a frame and their positions on the index's plane, including outliers."""

    in_unit: Points
    on_plane_m: Points
    unit_to_plane: Matrix
    """The verified homography. Its third coordinate is positive on the ground."""
    resolution_m: float
    """The resolution of the level at which they were matched."""

    @property
    def fitted_m(self) -> Points:
        """The position that the homography predicts for each point."""
        return apply(self.unit_to_plane, self.in_unit)

    @property
    def residuals_m(self) -> Array:
        """The residuals from `fitted_m`, as complex numbers: east + i north."""
        return (self.on_plane_m - self.fitted_m) @ (1, 1j)

    def select_inliers(self, distance_px: float) -> GroundMatches:
        """Return the matches that lie within `distance_px` of the homography."""
        kept = np.abs(self.residuals_m) <= distance_px * self.resolution_m
        return replace(self, in_unit=self.in_unit[kept], on_plane_m=self.on_plane_m[kept])
