"""Method A's preprocessing, blockwise keypoint extraction, and approximate nearest-neighbour search with FLANN."""

from collections.abc import Callable

import cv2
import numpy as np

from geoloc.arrays import Array, Image, Mask
from geoloc.baselines.area import iterate_blocks
from geoloc.matching.keypoints import Keypoints

CLAHE_CLIP, CLAHE_TILES, MIN_TILE_PX = 2.0, 8, 64
"""OpenCV's 8 × 8 tiles, or fewer where they would hold too few pixels for a histogram."""
KD_TREE_PARAMETERS = {"algorithm": 1, "trees": 4}
LSH_PARAMETERS = {"algorithm": 6, "table_number": 8, "key_size": 18, "multi_probe_level": 1}
"""FLANN's index for binary descriptors."""
MAX_LEAF_CHECKS = 128
"""The number of leaves that a best-bin-first search visits."""


def equalise_image(image: Image, mask: Mask) -> Array:
    """Return `image` in grey, scaled to 0-255 and equalised by CLAHE. Pixels outside `mask` take the mean value."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    grey[~mask] = cv2.mean(grey, mask.astype(np.uint8))[0]
    tiles = np.clip(np.array(grey.shape[::-1]) // MIN_TILE_PX, 1, CLAHE_TILES).tolist()
    return cv2.createCLAHE(CLAHE_CLIP, tiles).apply(cv2.normalize(grey, None, 0, 255, cv2.NORM_MINMAX))


def extract_features(image: Image, mask: Mask, detect: Callable[[Array, Array], Keypoints]) -> Keypoints:
    """Return the keypoints of `image` inside `mask`. `detect` receives each equalised block and its uint8 mask."""
    grey, points_px, descriptors = equalise_image(image, mask), [], []
    for outer, inner in iterate_blocks(mask):
        block_mask = np.zeros(mask[outer].shape, np.uint8)
        block_mask[inner] = mask[outer][inner]
        keypoints = detect(grey[outer], block_mask)
        if len(keypoints.points_px):
            points_px.append(keypoints.points_px + np.array([outer[1].start, outer[0].start]))
            descriptors.append(keypoints.descriptors)
    if not points_px:
        return Keypoints(np.zeros((0, 2)), np.zeros((0, 0)), grey.shape[::-1])
    return Keypoints(np.concatenate(points_px), np.concatenate(descriptors), grey.shape[::-1])


class FeatureSearch:
    """A FLANN index of the descriptors of a map."""

    def __init__(self, features: Keypoints) -> None:
        self.features = features
        if len(features.points_px):
            cv2.setRNGSeed(0)  # The trees are randomised.
            is_binary = features.descriptors.dtype == np.uint8
            self._index = cv2.flann_Index(features.descriptors, LSH_PARAMETERS if is_binary else KD_TREE_PARAMETERS)

    def find_neighbours(self, queries: Keypoints, count: int) -> tuple[Array, Array, Array]:
        """Return the indices of the `queries` that have `count` neighbours, those neighbours, and their distances."""
        if not len(queries.points_px) or len(self.features.points_px) < count:
            return np.zeros(0, int), np.zeros((0, count), int), np.zeros((0, count))
        neighbours, distances = self._index.knnSearch(queries.descriptors, count, params={"checks": MAX_LEAF_CHECKS})
        query_indices = np.flatnonzero((neighbours >= 0).all(axis=1))
        is_binary = queries.descriptors.dtype == np.uint8
        return (
            query_indices,
            neighbours[query_indices],
            distances[query_indices] if is_binary else np.sqrt(distances[query_indices]),
        )
