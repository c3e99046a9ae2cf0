"""Selects the photos of a mosaic and the region that each may supply, from geometry alone."""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

from geoloc.arrays import Array, Points
from geoloc.outputs.rasters.lattice import Patch, SparseRaster, Window
from geoloc.outputs.rasters.orthorectification import evaluate_on_raster
from geoloc.outputs.rasters.photo import MosaicPhoto, compute_edge_distances, compute_sample_distances_m

NODE_SPACING_CELLS = 8
EDGE_MARGIN_FRACTION, EDGE_COST = 0.06, 0.4
"""Within this fraction of a footprint's side from its edge, the cost rises by up to this, leaving room to blend."""
COST_TOLERANCE = 0.16
"""A photo may supply a cell whose lowest cost it exceeds by this. Neighbours then share a sixth of a photo's side."""
SCORE_OFFSET, SCORE_SCALE = 32_768, 1000
"""Costs are stored as 16-bit scores, in which higher is better and 0 is outside the photo."""
SEAM_BAND_CELLS = 40
"""The width of the overlap that regions keep, in which their seam is chosen."""


def select_regions(photos: Sequence[MosaicPhoto], cell_m: float) -> tuple[dict[int, Patch], float]:
    """Return the mask of the cells that each required photo may supply, by its index, and their total area in m².

    The masks overlap, and together they cover all that `photos` show.
    """
    best_scores, candidate_counts = SparseRaster(np.uint16), SparseRaster(np.uint16)
    for photo in photos:
        best_scores.combine_patch(_compute_scores(photo, cell_m), np.maximum)

    def find_candidate_cells(photo: MosaicPhoto) -> Patch:
        scores = _compute_scores(photo, cell_m)
        deficits = best_scores.read_window(scores.window) - scores.values
        return Patch(scores.window, (scores.values > 0) & (deficits <= COST_TOLERANCE * SCORE_SCALE)).crop_to_nonzero()

    regions = dict(enumerate(map(find_candidate_cells, photos)))
    for region in regions.values():
        candidate_counts.combine_patch(region, np.add)
    # Each photo in turn keeps only what no other can supply, and a band around that. Fewer photos mean fewer seams.
    for photo_index, region in list(regions.items()):
        is_unique = region.values & (candidate_counts.read_window(region.window) == 1)
        if is_unique.any():
            distances = cv2.distanceTransform((~is_unique).view(np.uint8), cv2.DIST_L2, 3)
            is_kept = region.values & (distances <= SEAM_BAND_CELLS)
            regions[photo_index] = Patch(region.window, is_kept).crop_to_nonzero()
        else:
            is_kept = is_unique
            del regions[photo_index]
        candidate_counts.combine_patch(Patch(region.window, region.values & ~is_kept), np.subtract)
    return regions, best_scores.count_nonzero() * cell_m**2


def _compute_scores(photo: MosaicPhoto, cell_m: float) -> Patch:
    """Return how well `photo` shows each cell: finely, near the image's centre and away from its edge."""
    window = Window.from_points(photo.outline_m, cell_m)
    valid = photo.project_raster(window.pixels_to_plane, window.size, NODE_SPACING_CELLS)[1]
    costs = evaluate_on_raster(partial(_compute_costs, photo), window.pixels_to_plane, window.size, NODE_SPACING_CELLS)
    margin_cells = EDGE_MARGIN_FRACTION * photo.area_m2**0.5 / cell_m
    costs += EDGE_COST * np.maximum(1 - compute_edge_distances(valid) / margin_cells, 0)
    return Patch(window, (SCORE_OFFSET - SCORE_SCALE * costs).astype(np.uint16) * valid)


def _compute_costs(photo: MosaicPhoto, points_m: Points) -> Array:
    """Return the log of the ground sample distance at `points_m`, plus their distance from the unit square's centre."""
    offsets = np.nan_to_num(photo.projection.to_unit(points_m) - 0.5, nan=1).clip(-1, 1)
    return np.log(compute_sample_distances_m(photo.projection, photo.size[0], points_m)) + np.hypot(*offsets.T)
