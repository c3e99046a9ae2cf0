"""The base class of matchers that detect and describe keypoints in each image independently."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from geoloc.arrays import Array, Mask, Points
from geoloc.matching.matcher import MaskedImage, Matches

NO_MATCHES = Matches(np.zeros((0, 2)), np.zeros((0, 2)))


@dataclass(frozen=True)
class Keypoints:
    """The keypoints of one image, with a row of `descriptors` for each."""

    points_px: Points
    descriptors: Array
    size_px: tuple[int, int]
    """The image's width and height."""
    shapes: Array | None = None
    """Each keypoint's size and orientation as one complex number, where the detector gives them."""

    @classmethod
    def from_masked(cls, mask: Mask, points_px: Points, descriptors: Array) -> Keypoints:
        """Return the keypoints of `points_px` that lie inside `mask`."""
        kept = is_inside_mask(points_px, mask)
        return cls(points_px[kept].astype(float), descriptors[kept], (mask.shape[1], mask.shape[0]))


class KeypointMatcher(ABC):
    """A matcher that describes each image independently, so a map's keypoints can be reused for many frames."""

    @abstractmethod
    def describe(self, masked_image: MaskedImage) -> Keypoints: ...

    @abstractmethod
    def _pair(self, view: Keypoints, patch: Keypoints) -> Array:
        """Return (n, 2) index pairs into the keypoints of `view` and of `patch`."""

    def match(self, view: MaskedImage, patch: MaskedImage) -> Matches:
        return self.match_keypoints(self.describe(view), self.describe(patch))

    def match_keypoints(self, view: Keypoints, patch: Keypoints) -> Matches:
        if min(len(view.points_px), len(patch.points_px)) < 2:
            return NO_MATCHES
        first, second = self._pair(view, patch).T
        return Matches(view.points_px[first], patch.points_px[second])


def is_inside_mask(points_px: Points, mask: Mask) -> Mask:
    """Return which of `points_px` lie on a true pixel of `mask`."""
    pixels = np.rint(points_px).astype(int)
    clipped = np.clip(pixels, 0, np.array(mask.shape[::-1]) - 1)
    return (pixels == clipped).all(axis=1) & mask[clipped[:, 1], clipped[:, 0]]
