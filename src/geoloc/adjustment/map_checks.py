"""Tests the photos of a flight against the map, at less cost than a full search."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2

from geoloc.batch import BatchSearch
from geoloc.errors import GeolocError
from geoloc.frame import Frame
from geoloc.geometry.rectify import Footprint
from geoloc.search.search import MapEvidence

MIN_SUFFICIENT_CONTROL_LOGIT = 0.0
"""A verification that only supplies control needs no large view from this first-stage logit, and no third stage."""


@dataclass(frozen=True)
class MapChecker:
    search: BatchSearch
    frames: Mapping[int, Frame]
    """The decoded frames that were kept in memory. The others are read again."""

    def verify_photos(
        self, predictions: Mapping[int, Footprint], check_mirror: bool, is_conclusive: bool
    ) -> Iterator[MapEvidence]:
        """Yield each photo's evidence at its predicted footprint. A block that `is_conclusive` needs only control."""
        locator = self.search.locator
        if is_conclusive and not check_mirror:
            model = replace(locator.acceptance_model, sure=MIN_SUFFICIENT_CONTROL_LOGIT, third_stage=None)
            locator = replace(locator, acceptance_model=model)
        verify_footprint = partial(locator.verify_footprint, check_mirror=check_mirror)
        return self._map_frames(lambda photo, frame: verify_footprint(frame, predictions[photo]), list(predictions))

    def search_quickly(self, photos: Sequence[int], flipped: bool = False) -> Iterator[MapEvidence]:
        """Yield the evidence of a search that trusts each photo's telemetry. `flipped` searches its mirror image."""

        def search_frame(photo: int, frame: Frame) -> MapEvidence:
            frame = replace(frame, image=cv2.flip(frame.image, 1)) if flipped else frame
            return self.search.locator.trace(
                frame, self.search.jobs[photo].get_search_area(frame), widen=False
            ).evidence

        return self._map_frames(search_frame, photos)

    def _map_frames(self, check: Callable[[int, Frame], MapEvidence], photos: Sequence[int]) -> Iterator[MapEvidence]:
        def check_photo(photo: int) -> MapEvidence:
            try:
                return check(photo, self.frames.get(photo) or self.search.jobs[photo].read_frame())
            except GeolocError:  # The file was readable when its features were extracted, and its ties still hold.
                return MapEvidence()

        return self.search.map_in_parallel(check_photo, photos)
