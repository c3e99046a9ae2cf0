"""The mapping between a raster's pixels and metres on a local plane."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from geoloc.arrays import Matrix
from geoloc.geometry.geodesy import LocalPlane


@dataclass(frozen=True)
class Grid:
    """A north-up raster on a local plane. `west_m` and `north_m` are its outer edges."""

    plane: LocalPlane
    resolution_m: float
    west_m: float
    north_m: float
    width: int
    height: int

    def __post_init__(self) -> None:
        for name in ("resolution_m", "west_m", "north_m"):  # A NumPy float64 would promote float32 arrays.
            object.__setattr__(self, name, float(getattr(self, name)))

    @cached_property
    def pixels_to_plane(self) -> Matrix:
        """The transform for OpenCV's pixel coordinates, where (0, 0) is the centre of the first pixel."""
        step = self.resolution_m
        return np.array([[step, 0, self.west_m + step / 2], [0, -step, self.north_m - step / 2], [0, 0, 1]])

    @cached_property
    def plane_to_pixels(self) -> Matrix:
        return np.linalg.inv(self.pixels_to_plane)

    @property
    def geotransform(self) -> tuple[float, float, float, float, float, float]:
        """The arguments of rasterio's `Affine`, where (0, 0) is the outer corner of the first pixel."""
        return self.resolution_m, 0.0, self.west_m, 0.0, -self.resolution_m, self.north_m

    def window(self, column: int, row: int, width: int, height: int) -> Grid:
        """Return the grid of a pixel window, which may extend past this grid's edges."""
        west_m, north_m = self.west_m + column * self.resolution_m, self.north_m - row * self.resolution_m
        return replace(self, west_m=west_m, north_m=north_m, width=width, height=height)

    def at_resolution(self, resolution_m: float) -> Grid:
        """Return a grid of `resolution_m` that covers the same ground from the same north-west corner."""
        ratio = self.resolution_m / resolution_m
        width, height = (math.ceil(round(side * ratio, 6)) for side in (self.width, self.height))
        return replace(self, resolution_m=resolution_m, width=width, height=height)
