"""Local features of a photo, for matching it with other photos."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import cv2
import numpy as np

from geoloc.arrays import Array, Points
from geoloc.frame import Frame
from geoloc.index.cells import normalise_vectors
from geoloc.index.whitening import Whitening
from geoloc.matching.sift import detect_sift, to_root_sift

IMAGE_AREA_PX, SIGMA_PX = 60_000, 1.35
"""SIFT doubles this resolution, and blurs it by this much. A larger image connects hardly more photos, and a smaller
one loses bare fields."""
MAX_KEYPOINTS = 1000
CONTRAST_THRESHOLD = 0.005
CLAHE_CLIP_LIMIT, CLAHE_TILES = 3, (8, 8)
"""Equalisation keeps trees and roofs from taking every keypoint of a photo that is mostly field or snow."""
KEYPOINT_OFFSET_PX = 0.25
"""The bias of OpenCV's default upscaling, which blurs less than its precise one and so gives more matches."""
WHITENED_DIMENSIONS = 64
"""Whitened for their flight, descriptors of half the length give as many ties."""
SAMPLE_SIZE = 16_000


@dataclass(frozen=True, slots=True)
class PhotoFeatures:
    """The SIFT keypoints of one photo. They take up to 150 kB."""

    points: Points
    """In image coordinates: from the image's centre, in image widths."""
    shapes: Array
    """Each keypoint's size and orientation, as one complex number."""
    codes: Array
    """The descriptors, quantised to int8."""

    @property
    def descriptors(self) -> Array:
        return normalise_vectors(self.codes.astype(np.float32))


def extract_features(frame: Frame, area_px: int = IMAGE_AREA_PX) -> PhotoFeatures:
    """Return the features of the image of `frame`, reduced to `area_px` pixels."""
    grey = cv2.cvtColor(frame.image, cv2.COLOR_RGB2GRAY)
    scale = min(math.sqrt(area_px / grey.size), 1)
    size_px = np.maximum(np.rint(np.multiply(grey.shape[::-1], scale)), 1).astype(int)
    grey = cv2.resize(grey, size_px.tolist(), interpolation=cv2.INTER_AREA)
    equalised = cv2.createCLAHE(CLAHE_CLIP_LIMIT, CLAHE_TILES).apply(grey)
    keypoints = detect_sift(
        equalised, None, MAX_KEYPOINTS, CONTRAST_THRESHOLD, precise_upscale=False, sigma_px=SIGMA_PX
    )
    assert keypoints.shapes is not None
    points = unit_to_image((keypoints.points_px - KEYPOINT_OFFSET_PX + 0.5) / size_px, frame.aspect)
    codes = _quantise_descriptors(to_root_sift(keypoints.descriptors))
    return PhotoFeatures(points.astype(np.float32), keypoints.shapes.astype(np.complex64), codes)


def whiten_features(features: dict[int, PhotoFeatures]) -> None:
    """Replace each of `features` by one with shorter descriptors, under a whitening that is fitted to all of them."""
    if len(sample := sample_descriptors(features.values())) > WHITENED_DIMENSIONS:
        whitening = Whitening.fit(sample, WHITENED_DIMENSIONS)
        for photo, raw in features.items():
            features[photo] = replace(raw, codes=_quantise_descriptors(whitening(raw.descriptors)))


def sample_descriptors(features: Collection[PhotoFeatures]) -> Array:
    """Return up to about `SAMPLE_SIZE` descriptors, taken evenly from `features`."""
    step = sum(len(photo.points) for photo in features) // SAMPLE_SIZE + 1
    return np.concatenate([photo.descriptors[offset % step :: step].copy() for offset, photo in enumerate(features)])


def _quantise_descriptors(unit_vectors: Array) -> Array:
    return np.rint(unit_vectors * np.iinfo(np.int8).max).astype(np.int8)


def unit_to_image(points_unit: Points, aspect: float | Array) -> Points:
    """Convert from the unit square to image coordinates, which are isotropic. `aspect` may have one value per point."""
    return (points_unit - 0.5) / np.stack(np.broadcast_arrays(1, aspect), axis=-1)


def image_to_unit(points: Points, aspect: float) -> Points:
    return points * (1, aspect) + 0.5
