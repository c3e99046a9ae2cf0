"""Method A's NCC voting: rotated, scaled and equalised templates each vote for their correlation peak."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np

from geoloc.arrays import Matrix
from geoloc.baselines.area import Area
from geoloc.baselines.keypoints import equalise_image
from geoloc.baselines.placement import Placement
from geoloc.baselines.telemetry import estimate_footprint, rectify_variants
from geoloc.frame import Frame
from geoloc.geometry.homography import UNIT_CENTRE, apply, build_translation
from geoloc.geometry.rectify import View

VIEW_PX = 128**2
ROTATIONS_DEG, SCALES = (-10, -5, 0, 5, 10), (0.93, 1, 1.075)
"""Relative to the telemetry. At half a step, a template's edge is displaced by about 2 px."""
CLUSTER_RADIUS_PX = 8.0


class NccVoting:
    """Returns the strongest vote in the cluster of votes with the highest total correlation."""

    def __init__(self, area: Area, weights: Path | None = None, device: str = "auto") -> None:
        self._area = area
        self._equalise_level = cache(lambda level: equalise_image(level.image, level.mask))

    def locate(self, frame: Frame) -> Placement | None:
        if (footprint := estimate_footprint(frame)) is None:
            return None
        level = self._area.select_level_for_footprint(footprint, VIEW_PX)
        views = rectify_variants(frame, footprint, level.grid.resolution_m, ROTATIONS_DEG, SCALES)
        if not (votes := [vote for view in views if (vote := self._cast_vote(view, level))]):
            return None
        peaks = np.array([peak for peak, _ in votes])
        centres_px = np.array([apply(unit_to_map, UNIT_CENTRE) for _, unit_to_map in votes])
        is_neighbour = np.linalg.norm(centres_px[:, None] - centres_px, axis=2) <= CLUSTER_RADIUS_PX
        in_best_cluster = is_neighbour[(is_neighbour @ peaks).argmax()]
        return Placement(level.grid.pixels_to_plane @ votes[(peaks * in_best_cluster).argmax()][1])

    def _cast_vote(self, view: View, level: Area) -> tuple[float, Matrix] | None:
        """Return the correlation peak of the largest valid square of `view`, and the frame-to-map transform there."""
        distances_px = cv2.distanceTransform(np.pad(view.mask, 1).astype(np.uint8), cv2.DIST_C, 3)[1:-1, 1:-1]
        centres_px = np.argwhere(distances_px == distances_px.max())
        half_side = int(distances_px.max()) - 1
        top, left = centres_px[len(centres_px) // 2] - half_side
        template = equalise_image(view.image, view.mask)[top : top + 2 * half_side + 1, left : left + 2 * half_side + 1]
        if half_side < 1 or len(template) > min(level.mask.shape) or not np.ptp(template):
            return None
        scores = cv2.matchTemplate(self._equalise_level(level), template, cv2.TM_CCOEFF_NORMED)
        _, peak, _, (column, row) = cv2.minMaxLoc(
            scores, level.mask[half_side:-half_side, half_side:-half_side].astype(np.uint8)
        )
        return (peak, build_translation(column - left, row - top) @ view.unit_to_view) if peak > 0 else None
