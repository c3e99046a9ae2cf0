"""Turns a vote peak into a candidate, by fitting a similarity to mutual nearest-neighbour cells."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from geoloc.arrays import Points
from geoloc.geometry.homography import apply, build_translation
from geoloc.geometry.rectify import Footprint
from geoloc.index.cells import CELL_PX, cells_to_pixels
from geoloc.index.level import Level, Window
from geoloc.matching.correlation import SEARCH_RADIUS_CELLS
from geoloc.matching.homography import MIN_INLIERS, compute_spread_score
from geoloc.matching.neighbours import match_mutual_nearest
from geoloc.search.views import Features

MAX_CORRECTION = 0.6
"""The largest correction of log scale and heading (radians). The encoder does not match across more."""
OVERLAP_TOLERANCE_FRACTION = 0.15
"""Two footprints that differ by less than this fraction of their side are the same location."""


@dataclass(frozen=True)
class Candidate:
    """A hypothesis of where the frame lies."""

    footprint: Footprint
    score: float
    """The spread score of the inlier cells: mutual nearest neighbours that agree on the footprint."""
    anchor: Points
    """The centroid of those cells, in the frame's unit square."""

    @cached_property
    def tolerance_m(self) -> float:
        return OVERLAP_TOLERANCE_FRACTION * math.sqrt(self.footprint.area_m2)

    def overlaps(self, other: Candidate) -> bool:
        """Return whether `other` puts the matched ground at the same location, whatever its rotation and scale."""
        return self._compute_mean_distance_m(other, self.anchor) < self.tolerance_m

    def is_duplicate_of(self, other: Candidate) -> bool:
        """Return whether `other` puts the whole frame at the same location."""
        return self._compute_mean_distance_m(other, self.footprint.outline) < self.tolerance_m

    def _compute_mean_distance_m(self, other: Candidate, points: Points) -> float:
        own_m, other_m = (apply(candidate.footprint.unit_to_plane, points) for candidate in (self, other))
        return float(np.linalg.norm(own_m - other_m, axis=-1).mean())


def verify_peak(view: Features, level: Level, offset: Points) -> Candidate | None:
    """Return the candidate for the origin of `view` lying near the map cell `offset`, or None if none fits."""
    if len(view.positions) < MIN_INLIERS:
        return None
    corner = np.round(view.positions.min(axis=0)).astype(int) - SEARCH_RADIUS_CELLS
    size = np.round(view.positions.max(axis=0)).astype(int) + SEARCH_RADIUS_CELLS + 1 - corner
    patch = level.read_cells(Window(*(offset + corner).tolist(), *size.tolist()))
    in_view, in_patch = match_mutual_nearest(view.queries, patch.valid_vectors)
    in_view, in_patch = view.positions[in_view].astype(np.float32), (patch.positions[in_patch] + corner)
    is_near = np.abs(in_patch - in_view).max(axis=1, initial=0) <= 2 * SEARCH_RADIUS_CELLS
    if is_near.sum() < MIN_INLIERS:
        return None
    in_view, in_patch = in_view[is_near], in_patch[is_near].astype(np.float32)
    # A cell's best match is one of the four around the true position, so it is up to √2 cells off.
    fit, inliers = cv2.estimateAffinePartial2D(in_view, in_patch, ransacReprojThreshold=1.3, maxIters=200)
    if fit is None or not abs(np.log(complex(*fit[:, 0]) + 1e-9)) < MAX_CORRECTION:
        return None
    to_pixels = (
        build_translation(*cells_to_pixels(offset)) @ np.diag([CELL_PX, CELL_PX, 1]) @ np.vstack([fit, (0, 0, 1)])
    )
    inlier_cells = in_view[inliers.ravel() > 0]
    anchor = apply(np.linalg.inv(view.footprint.unit_to_plane), inlier_cells.mean(axis=0))
    return Candidate(
        view.footprint.apply_transform(level.grid.pixels_to_plane @ to_pixels),
        compute_spread_score(inlier_cells),
        anchor,
    )


def suppress_non_maxima(candidates: Iterable[Candidate | None], max_count: int) -> list[Candidate]:
    """Return up to `max_count` of `candidates` by descending score, without any that overlaps a better one."""
    kept: list[Candidate] = []
    for candidate in sorted(filter(None, candidates), key=lambda candidate: -candidate.score):
        if len(kept) < max_count and not any(candidate.overlaps(better) for better in kept):
            kept.append(candidate)
    return kept
