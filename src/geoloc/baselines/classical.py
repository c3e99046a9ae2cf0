"""Method A's SIFT and AKAZE: the unrectified frame is matched against the whole map, with no telemetry."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np

from geoloc.arrays import Array, Image, Mask
from geoloc.baselines.area import Area
from geoloc.baselines.keypoints import FeatureSearch, extract_features
from geoloc.baselines.placement import Placement, fit_placement
from geoloc.errors import GeolocError
from geoloc.frame import Frame
from geoloc.geometry.homography import unit_to_pixels
from geoloc.matching.keypoints import Keypoints
from geoloc.matching.matcher import Matches
from geoloc.matching.sift import detect_sift

MAX_RATIO = 0.75
SIFT_CONTRAST_THRESHOLD = 0.04
"""OpenCV's default."""
MAX_BLOCK_KEYPOINTS = 10_000
"""The strongest are kept. This bounds the index at about 200 MB for a map of 8192 × 4320 px."""


def extract_sift_features(image: Image, mask: Mask) -> Keypoints:
    """Return the SIFT keypoints of the equalised `image` inside `mask`."""
    detect = partial(detect_sift, max_keypoints=MAX_BLOCK_KEYPOINTS, contrast_threshold=SIFT_CONTRAST_THRESHOLD)
    return extract_features(image, mask, detect)


class Sift:
    """Matches SIFT keypoints by approximate nearest neighbours and Lowe's ratio test."""

    def __init__(self, area: Area, weights: Path | None = None, device: str = "auto") -> None:
        self._grid = area.grid
        self._search = FeatureSearch(self._extract_features(area.image, area.mask))

    def locate(self, frame: Frame) -> Placement | None:
        features = self._extract_features(frame.image, np.ones(frame.image.shape[:2], bool))
        frame_indices, map_indices = self._match_features(features)
        matches = Matches(features.points_px[frame_indices], self._search.features.points_px[map_indices])
        return fit_placement(matches, unit_to_pixels(*features.size_px), self._grid)

    def _extract_features(self, image: Image, mask: Mask) -> Keypoints:
        return extract_sift_features(image, mask)

    def _match_features(self, features: Keypoints) -> tuple[Array, Array]:
        """Return the indices of the matches in `features` and in the map's features."""
        query_indices, neighbours, distances = self._search.find_neighbours(features, 2)
        is_match = distances[:, 0] < MAX_RATIO * distances[:, 1]
        return query_indices[is_match], neighbours[is_match, 0]


class Akaze(Sift):
    """The same search with AKAZE's binary descriptors."""

    def _extract_features(self, image: Image, mask: Mask) -> Keypoints:
        return extract_features(image, mask, _detect_akaze)


def _detect_akaze(grey: Array, mask: Array) -> Keypoints:
    """Return the AKAZE keypoints of `grey` inside `mask`, or raise `GeolocError` without OpenCV contrib."""
    try:
        akaze = cv2.xfeatures2d.AKAZE_create(max_points=MAX_BLOCK_KEYPOINTS)
    except AttributeError as error:
        raise GeolocError(
            "akaze needs OpenCV's contrib build, which is missing or was overwritten by another OpenCV wheel; "
            "run pip install --force-reinstall --no-deps opencv-contrib-python-headless"
        ) from error
    keypoints, descriptors = akaze.detectAndCompute(grey, mask)
    return Keypoints(cv2.KeyPoint_convert(keypoints), descriptors, grey.shape[::-1])
