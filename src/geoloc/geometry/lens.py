"""Lens distortion: the mapping between a real lens's image and an ideal pinhole image.

Image points are measured from the centre, in fractions of the longer side, so a calibration holds at any size.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial.polynomial import polyval

from geoloc.arrays import Array, Points

MAX_PINHOLE_FOV_DEG = 100  # A wider pinhole image would spend its pixels on a fisheye's blurred edge.

_RAY_RADII = np.tan(np.radians(np.linspace(0, 89, 2000)))
_TANGENTIAL_ITERATIONS = 5  # Each iteration gains about two digits.


@dataclass(frozen=True)
class Lens:
    """A Brown-Conrady or polynomial fisheye calibration."""

    focal: tuple[float, float]
    offset: tuple[float, float] = (0, 0)
    """The principal point's offset from the image's centre."""
    radial: tuple[float, ...] = ()
    """Brown's k1, k2, k3. For a fisheye, the coefficients of θ², θ³, …, where θ is the off-axis angle in radians."""
    tangential: tuple[float, float] = (0, 0)
    """The coefficients along x and y, which are OpenCV's p2 and p1."""
    fisheye: bool = False

    @property
    def pinhole_focal(self) -> float:
        min_focal = 0.5 / math.tan(math.radians(MAX_PINHOLE_FOV_DEG) / 2)
        return max(self.focal[0], min_focal) if self.fisheye else self.focal[0]

    def distort_points(self, points: Points) -> Points:
        """Map `points` from the pinhole image to the lens's image."""
        rays = points / self.pinhole_focal
        radii = np.linalg.norm(rays, axis=-1, keepdims=True).clip(1e-9)
        return (
            rays * self._distort_radii(radii) / radii + self._compute_tangential_shift(rays)
        ) * self.focal + self.offset

    def undistort_points(self, points: Points) -> Points:
        """Map `points` from the lens's image to the pinhole image. Points that no pinhole can show give NaN."""
        distorted_radii = self._distort_radii(_RAY_RADII)
        is_monotonic = np.logical_and.accumulate(np.diff(distorted_radii, prepend=-1) > 0)
        distorted = rays = (points - self.offset) / self.focal
        for _ in range(_TANGENTIAL_ITERATIONS):
            radial = distorted - self._compute_tangential_shift(rays)
            radii = np.linalg.norm(radial, axis=-1, keepdims=True).clip(1e-9)
            rays = (
                radial * np.interp(radii, distorted_radii[is_monotonic], _RAY_RADII[is_monotonic], right=np.nan) / radii
            )
        return rays * self.pinhole_focal

    def apply_orientation(self, axes: Array) -> Lens:
        """Return the calibration after a 90° rotation or a flip of the image, given as the 2 × 2 matrix `axes`."""
        focal, offset, tangential = np.abs(axes) @ self.focal, axes @ self.offset, axes @ self.tangential
        return replace(self, focal=tuple(focal), offset=tuple(offset), tangential=tuple(tangential))

    def apply_zoom(self, ratio: float) -> Lens:
        """Return the calibration of the image magnified by `ratio` about its centre."""
        focal, offset = np.multiply((self.focal, self.offset), ratio)
        return replace(self, focal=tuple(focal), offset=tuple(offset))

    def zoom_to_hfov(self, hfov_deg: float, aspect: float) -> Lens:
        """Return the calibration zoomed so that the image's width spans `hfov_deg`."""
        edge = self._distort_radii(np.tan(np.radians([hfov_deg / 2])))[0] * self.focal[0]
        return self.apply_zoom(float(min(aspect, 1) / 2 / edge))

    def _distort_radii(self, radii: Array) -> Array:
        if self.fisheye:
            return polyval(np.arctan(radii), (0, 1, *self.radial))
        return radii * polyval(radii**2, (1, *self.radial))

    def _compute_tangential_shift(self, rays: Points) -> Points:
        projections = (rays @ self.tangential)[..., None]
        return (rays**2).sum(axis=-1, keepdims=True) * self.tangential + 2 * projections * rays
