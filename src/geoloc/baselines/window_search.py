"""Method A's exhaustive search: the frame is matched against every window of the map."""

from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from geoloc.baselines.area import Area
from geoloc.baselines.placement import Placement, fit_placement
from geoloc.baselines.telemetry import estimate_footprint
from geoloc.frame import Frame
from geoloc.geometry.rectify import Rectifier
from geoloc.matching.keypoints import KeypointMatcher
from geoloc.matching.matcher import MaskedImage, open_matcher

WINDOW_PX, STRIDE_PX = 1024, 512


class WindowSearch:
    """Returns the placement in the window with the most inliers, by the matcher `matcher_name`."""

    def __init__(self, matcher_name: str, area: Area, weights: Path | None = None, device: str = "auto") -> None:
        self._area, self._matcher = area, open_matcher(matcher_name, weights, device)
        if isinstance(matcher := self._matcher, KeypointMatcher):
            self._describe_window = cache(lambda *window: matcher.describe(_crop_window(*window)))

    def locate(self, frame: Frame) -> Placement | None:
        if (footprint := estimate_footprint(frame)) is None:
            return None
        level = self._area.select_level_for_footprint(footprint, self._matcher.view_px)
        view = Rectifier(frame.image).rectify_view(footprint, level.grid.resolution_m)
        masked_view = MaskedImage(view.image, view.mask)
        corners = product(_list_window_offsets(level.grid.width), _list_window_offsets(level.grid.height))
        valid_corners = [corner for corner in corners if _crop_window(level, *corner).mask.any()]
        if isinstance(self._matcher, KeypointMatcher):
            keypoints = self._matcher.describe(masked_view)
            window_matches = [
                self._matcher.match_keypoints(keypoints, self._describe_window(level, *corner))
                for corner in valid_corners
            ]
        else:
            window_matches = [
                self._matcher.match(masked_view, _crop_window(level, *corner)) for corner in valid_corners
            ]
        placements = (
            fit_placement(matches, view.unit_to_view, level.grid.window(*corner, WINDOW_PX, WINDOW_PX))
            for matches, corner in zip(window_matches, valid_corners, strict=True)
        )
        return max(filter(None, placements), key=lambda placement: placement.inliers.sum(), default=None)


def _list_window_offsets(side_px: int) -> list[int]:
    """Return the offsets of the windows along a side of `side_px` pixels. The last ends at the map's edge."""
    last = max(side_px - WINDOW_PX, 0)
    return [*range(0, last, STRIDE_PX), last]


def _crop_window(level: Area, column: int, row: int) -> MaskedImage:
    slices = np.s_[row : row + WINDOW_PX, column : column + WINDOW_PX]
    return MaskedImage(level.image[slices], level.mask[slices])
