"""Tracking of the camera image through a screen recording or a video of a screen."""

import math
from collections.abc import Callable
from dataclasses import replace

from geoloc.arrays import Image
from geoloc.inputs.screens.region import ScreenRegion, find_screen_region

DETECTION_INTERVAL_S = 1.0  # Bars are static. A filmed screen moves, so it is detected in every frame.
MAX_UNDETECTED_S = 3.0  # Dark ground can hide the region's edges temporarily.
ASPECT_TOLERANCE = 0.03


class ScreenTracker:
    """A tracker that repeats the detection at intervals and keeps the last region through brief failures."""

    def __init__(self) -> None:
        self._region: ScreenRegion | None = None
        self._last_attempt_s = self._last_detection_s = -math.inf

    def update_region(self, time_s: float, get_image: Callable[[], Image]) -> ScreenRegion | None:
        """Return the region at `time_s`, calling `get_image` for the full frame only when a detection is due."""
        previous = self._region
        if time_s - self._last_attempt_s < DETECTION_INTERVAL_S and not (previous and previous.is_skewed):
            return previous
        self._last_attempt_s = time_s
        if region := find_screen_region(get_image()):
            if previous and math.isclose(
                region.aspect, previous.aspect, rel_tol=ASPECT_TOLERANCE
            ):  # Frames must keep one aspect ratio.
                region = replace(region, aspect=previous.aspect)
            self._region, self._last_detection_s = region, time_s
        elif time_s - self._last_detection_s > MAX_UNDETECTED_S:
            self._region = None
        return self._region
