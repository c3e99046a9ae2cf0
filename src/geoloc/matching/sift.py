"""SIFT detection, RootSIFT matching, and the `sift` matcher."""

import cmath
import math
from pathlib import Path

import cv2
import numpy as np

from geoloc.arrays import Array, Mask
from geoloc.errors import GeolocError
from geoloc.matching.keypoints import KeypointMatcher, Keypoints
from geoloc.matching.matcher import MaskedImage
from geoloc.matching.neighbours import match_mutual_nearest

MAX_KEYPOINTS = 4096
MAX_RATIO = 0.8
"""The threshold of the ratio test that Lowe recommends."""
CONTRAST_THRESHOLD = 0.02
"""Half of OpenCV's default of 0.04, which finds no keypoints on fields."""


def detect_sift(
    grey: Array,
    mask: Mask | None = None,
    max_keypoints: int = MAX_KEYPOINTS,
    contrast_threshold: float = CONTRAST_THRESHOLD,
    precise_upscale: bool = True,
    sigma_px: float = 1.6,
) -> Keypoints:
    """Return the strongest SIFT keypoints of the uint8 image `grey` inside `mask`, with plain SIFT descriptors.

    A `max_keypoints` of 0 keeps all of them. Without `precise_upscale`, OpenCV offsets every keypoint by 0.25 px.
    `sigma_px` is the blur of the first octave.
    """
    sift = cv2.SIFT.create(
        max_keypoints, contrastThreshold=contrast_threshold, sigma=sigma_px, enable_precise_upscale=precise_upscale
    )
    keypoints, descriptors = sift.detectAndCompute(grey, None if mask is None else mask.astype(np.uint8))
    points_px = np.reshape([keypoint.pt for keypoint in keypoints], (-1, 2))
    shapes = np.array([cmath.rect(keypoint.size, math.radians(keypoint.angle)) for keypoint in keypoints], complex)
    return Keypoints(points_px, descriptors if keypoints else np.zeros((0, 128), np.float32), grey.shape[1::-1], shapes)


def to_root_sift(descriptors: Array) -> Array:
    """Convert SIFT descriptors to RootSIFT descriptors, which have unit length."""
    return np.sqrt(descriptors / (descriptors.sum(axis=1, keepdims=True) + 1e-6))


def match_sift(first: Keypoints, second: Keypoints, max_ratio: float = MAX_RATIO) -> tuple[Array, Array]:
    """Return the indices in `first` and `second` of the mutual RootSIFT matches that pass the ratio test."""
    return match_mutual_nearest(to_root_sift(first.descriptors), to_root_sift(second.descriptors), max_ratio)


class SiftMatcher(KeypointMatcher):
    """Matches SIFT keypoints by their RootSIFT descriptors."""

    view_px = 128_000

    def __init__(self, weights: Path | None, device: str) -> None:
        if weights is not None:
            raise GeolocError(f"sift takes no weights; leave out --matcher-weights {weights}")

    def describe(self, masked_image: MaskedImage) -> Keypoints:
        return detect_sift(cv2.cvtColor(masked_image.image, cv2.COLOR_RGB2GRAY), masked_image.mask)

    def _pair(self, view: Keypoints, patch: Keypoints) -> Array:
        return np.column_stack(match_sift(view, patch))
