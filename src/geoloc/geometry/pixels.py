"""The pixel coordinates of the source photo, before it was resized, undistorted or cropped to a frame."""

from dataclasses import dataclass

import cv2
import numpy as np

from geoloc.arrays import Matrix, Points
from geoloc.geometry.homography import UNIT_CORNERS, apply, unit_to_pixels
from geoloc.geometry.lens import Lens

Corners = tuple[tuple[float, float], ...]
"""Four points in an image's unit square, clockwise from the top left."""


@dataclass(frozen=True)
class SourcePixels:
    """Maps between the upright source photo's pixels, whose centres are integers, and the frame's unit square."""

    width: int
    height: int
    lens: Lens | None = None
    corners: Corners | None = None
    """The corners of the frame in the photo, if it was cropped from a picture of a screen."""

    def to_unit(self, points_px: Points) -> Points:
        """Convert one pixel or an array of pixels. Pixels outside the frame fall outside 0-1, or give NaN."""
        unit = (np.asarray(points_px, float) + 0.5) / (self.width, self.height)
        if self.lens:
            return self.lens.undistort_points((unit - 0.5) * self._relative_size) / self._relative_size + 0.5
        return apply(np.linalg.inv(self._unit_to_crop), unit)

    def from_unit(self, points_unit: Points) -> Points:
        unit = np.asarray(points_unit, float)
        if self.lens:
            unit = self.lens.distort_points((unit - 0.5) * self._relative_size) / self._relative_size + 0.5
        return apply(unit_to_pixels(self.width, self.height) @ self._unit_to_crop, unit)

    @property
    def _relative_size(self) -> Points:
        return np.array([self.width, self.height]) / max(self.width, self.height)

    @property
    def _unit_to_crop(self) -> Matrix:
        return unit_to_corners(self.corners) if self.corners else np.eye(3)


def unit_to_corners(corners: Corners) -> Matrix:
    """Return the homography that maps the unit square's corners to `corners`."""
    return cv2.getPerspectiveTransform(UNIT_CORNERS.astype(np.float32), np.array(corners, np.float32))
