"""Method D's MS-FPM: DoG keypoints, EL2-Net descriptors and a k-d tree search with a Euclidean threshold."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
import torch

from geoloc.arrays import Array, Image, Mask
from geoloc.baselines.area import Area
from geoloc.baselines.keypoints import FeatureSearch, extract_features
from geoloc.baselines.networks import El2Net, extract_patches
from geoloc.baselines.placement import Placement, fit_placement
from geoloc.baselines.telemetry import estimate_footprint
from geoloc.frame import Frame
from geoloc.geometry.rectify import Rectifier
from geoloc.matching.keypoints import Keypoints
from geoloc.matching.matcher import Matches
from geoloc.runtime.torch_inference import prepare_for_inference, select_torch_device

VIEW_PX = 128**2
"""The area of the method's template."""
MAX_DISTANCE = 0.9
"""The threshold between unit descriptors, where unrelated ones are 1.4 apart. MAGSAC rejects the other outliers."""
CONTRAST_THRESHOLD = 0.01
SPACING_PX = 8
"""Each grid cell of this side keeps its strongest keypoint, which equalises keypoint density across the image."""
BATCH_SIZE = 128


class MsFpm:
    """Matches learnt patch descriptors between the rectified frame and the map."""

    def __init__(self, area: Area, weights: Path | None = None, device: str = "auto") -> None:
        self._area, self._device = area, select_torch_device(device)
        self._network = prepare_for_inference(El2Net.load(weights), self._device)
        self._index_level = cache(lambda level: FeatureSearch(self._extract_features(level.image, level.mask)))

    def locate(self, frame: Frame) -> Placement | None:
        if (footprint := estimate_footprint(frame)) is None:
            return None
        level = self._area.select_level_for_footprint(footprint, VIEW_PX)
        view = Rectifier(frame.image).rectify_view(footprint, level.grid.resolution_m)
        features, search = self._extract_features(view.image, view.mask), self._index_level(level)
        query_indices, neighbours, distances = search.find_neighbours(features, 1)
        is_match = distances[:, 0] < MAX_DISTANCE
        matches = Matches(
            features.points_px[query_indices[is_match]], search.features.points_px[neighbours[is_match, 0]]
        )
        return fit_placement(matches, view.unit_to_view, level.grid)

    @torch.inference_mode()
    def _extract_features(self, image: Image, mask: Mask) -> Keypoints:
        keypoints = extract_features(image, mask, _detect_dog_keypoints)
        if not len(keypoints.points_px):
            return keypoints
        pixels = torch.tensor(image, device=self._device).permute(2, 0, 1)
        # The last batch is padded, because the convolutions are recompiled for each new batch size.
        padded_px = np.resize(keypoints.points_px, (-(-len(keypoints.points_px) // BATCH_SIZE), BATCH_SIZE, 2))
        batches = [
            self._network(extract_patches(pixels, batch)) for batch in torch.tensor(padded_px, device=self._device)
        ]
        return Keypoints(
            keypoints.points_px, torch.cat(batches)[: len(keypoints.points_px)].cpu().numpy(), keypoints.size_px
        )


def _detect_dog_keypoints(grey: Array, mask: Array) -> Keypoints:
    """Return the extrema of the difference of Gaussians, with empty descriptors."""
    keypoints = cv2.SIFT_create(contrastThreshold=CONTRAST_THRESHOLD, enable_precise_upscale=True).detect(grey, mask)
    weakest_first = sorted(keypoints, key=lambda keypoint: keypoint.response)
    strongest = {(keypoint.pt[0] // SPACING_PX, keypoint.pt[1] // SPACING_PX): keypoint for keypoint in weakest_first}
    return Keypoints(cv2.KeyPoint_convert(list(strongest.values())), np.zeros((len(strongest), 0)), grey.shape[::-1])
