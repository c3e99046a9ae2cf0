"""The source imagery of an altitude sweep: real maps, or the generated landscape."""

from dataclasses import dataclass

import cv2
import numpy as np

from geoloc.arrays import Mask, Points
from geoloc.errors import GeolocError
from geoloc.evaluation.scenes.scene import fingerprint_files
from geoloc.evaluation.settings import Settings
from geoloc.geometry.grid import Grid
from geoloc.geometry.homography import apply
from geoloc.inputs.maps.mosaic import open_map
from geoloc.synthetic.frames import Reader
from geoloc.synthetic.landscape import Landscape

GENERATED_SIZE_M = 8000, 5000
"""Large enough for off-map frames around the map of the highest altitude."""
COVERAGE_SIDE_PX = 1024
MIN_RELATIVE_COVERAGE = 0.99
"""The most central window is chosen among those with at least this fraction of the best window's coverage."""


@dataclass(frozen=True)
class SourceArea:
    """The map imagery, and the query imagery from which frames are simulated."""

    grid: Grid
    read_map: Reader
    fingerprint: str
    read_query: Reader
    query_resolution_m: float
    coverage_grid: Grid
    coverage: Mask
    """True on `coverage_grid` where both the map and the query imagery have data."""
    landscape: Landscape | None = None

    def is_covered(self, outline_m: Points) -> bool:
        """Return whether the convex polygon `outline_m` has data throughout."""
        outline_px = np.rint(apply(self.coverage_grid.plane_to_pixels, outline_m)).astype(np.int32)
        start, stop = outline_px.min(axis=0), outline_px.max(axis=0) + 1
        if (start < 0).any() or (stop > self.coverage.shape[::-1]).any():
            return False
        polygon_mask = cv2.fillConvexPoly(np.zeros((stop - start)[::-1], np.uint8), outline_px - start, 1)
        return bool(self.coverage[start[1] : stop[1], start[0] : stop[0]][polygon_mask > 0].all())

    def select_window(self, width_m: float, height_m: float, resolution_m: float) -> Grid:
        """Return the best-covered window of `width_m` × `height_m`, reduced to the area's size if that is smaller."""
        full_grid = self.grid.at_resolution(resolution_m)
        max_size_px = np.array([full_grid.width, full_grid.height])
        requested_px = np.array([width_m, height_m]) / resolution_m
        size_px = np.minimum(requested_px.round(), max_size_px).astype(int)
        scale = resolution_m / self.coverage_grid.resolution_m
        kernel_size = np.maximum(size_px * scale, 1).astype(int).tolist()
        coverage = cv2.blur(self.coverage.astype(np.float32), kernel_size, borderType=cv2.BORDER_CONSTANT)
        centres_px = (np.argwhere(coverage >= MIN_RELATIVE_COVERAGE * coverage.max())[:, ::-1] + 0.5) / scale
        centre_px = centres_px[np.linalg.norm(centres_px - max_size_px / 2, axis=1).argmin()]
        corner_px = (centre_px - size_px / 2).round().clip(0, max_size_px - size_px).astype(int)
        return full_grid.window(*corner_px.tolist(), *size_px.tolist())


def open_area(settings: Settings) -> SourceArea:
    """Open `settings.area` and `settings.query_area`, or generate a landscape if there is no area."""
    if settings.area is None:
        landscape = Landscape(settings.seed)
        grid = landscape.grid(*GENERATED_SIZE_M, settings.generated_resolution_m)
        coarse_grid = _coarsen_grid(grid)
        coverage = np.ones((coarse_grid.height, coarse_grid.width), bool)
        return SourceArea(grid, landscape.read, repr(landscape), landscape.read, 0, coarse_grid, coverage, landscape)
    source = query = open_map([settings.area], settings.crs)
    coarse_grid = _coarsen_grid(source.grid)
    coverage, query_resolution_m = source.read(coarse_grid)[1], source.grid.resolution_m
    if settings.query_area:
        query = open_map([settings.query_area], settings.crs)
        query_resolution_m, query = query.grid.resolution_m, query.with_grid(source.grid)
        coverage &= query.read(coarse_grid)[1]
    # A coarse pixel is valid when only half of it has data, so the border is eroded.
    coverage = cv2.erode(coverage.view(np.uint8), np.ones((3, 3)), borderValue=0).view(bool)
    if not coverage.any():
        qualifier = f" in common with {settings.query_area}" if settings.query_area else ""
        raise GeolocError(f"{settings.area} has no imagery{qualifier}; check the extent, the CRS and the mask")
    fingerprint = fingerprint_files(settings.area)
    return SourceArea(source.grid, source.read, fingerprint, query.read, query_resolution_m, coarse_grid, coverage)


def _coarsen_grid(grid: Grid) -> Grid:
    """Return `grid` at a resolution at which neither side exceeds `COVERAGE_SIDE_PX`."""
    return grid.at_resolution(grid.resolution_m * max(max(grid.width, grid.height) / COVERAGE_SIDE_PX, 1))
