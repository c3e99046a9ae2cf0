"""The photo or video frame that a result was computed from."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path

from PIL.ExifTags import GPS

from geoloc.arrays import Image
from geoloc.errors import GeolocError
from geoloc.geometry.lens import Lens
from geoloc.inputs.photos.header import read_tags
from geoloc.inputs.photos.reading import read_photo
from geoloc.inputs.photos.tags import Tags

_MALFORMED_TAG_ERRORS = (KeyError, TypeError, ValueError, OverflowError, ZeroDivisionError)


@dataclass
class SourceImage:
    """A result's pixels and metadata, loaded on demand. `photo` is `None` for a video frame."""

    photo: Path | None = None
    flat_name: str = ""
    """The photo's unique name within one directory, which copies and survey files use."""
    decoded: Image | None = None
    """The upright, undistorted image, if it has been decoded."""
    flight_time: datetime | None = None
    """The frame's time in a track."""
    lens: Lens | None = None
    """The lens that the fix was computed with, which may differ from the tags."""
    altitude_m: float | None = None
    """The camera's altitude in the run's vertical datum, if it is known."""
    photo_index: int | None = None
    """The photo's index in the run, by which `TiePoints.neighbours` refers to it."""

    def read_image(self, side_px: int) -> Image | None:
        """Return the image with a longer side of at least `side_px`, if the photo is that large."""
        decoded_side_px = 0 if self.decoded is None else max(self.decoded.shape[:2])
        if self.photo and (
            not decoded_side_px or decoded_side_px < min(side_px, max(self.tags.width, self.tags.height))
        ):
            self.decoded = read_photo(self.photo, min_side_px=side_px, lens=self.lens).image
        return self.decoded

    @cached_property
    def tags(self) -> Tags:
        """The photo's tags. They are empty, with a size of 0, if there is no readable photo."""
        with suppress(GeolocError):
            if self.photo:
                return read_tags(self.photo)
        return Tags(0, 0)

    @property
    def capture_time(self) -> datetime | None:
        """The GPS time (UTC), or else the camera's clock, or else `flight_time`."""
        with suppress(*_MALFORMED_TAG_ERRORS):
            hours, minutes, seconds = map(float, self.tags.gps_tags[GPS.GPSTimeStamp])
            day = datetime.strptime(self.tags.gps_tags[GPS.GPSDateStamp], "%Y:%m:%d").replace(tzinfo=UTC)
            return day + timedelta(hours=hours, minutes=minutes, seconds=seconds)
        return self.tags.capture_time or self.flight_time

    @cached_property
    def sha256(self) -> str:
        """The digest of the photo's file, which its copies record. It is empty if there is no readable file."""
        with suppress(OSError):
            if self.photo:
                with self.photo.open("rb") as file:
                    return hashlib.file_digest(file, "sha256").hexdigest()
        return ""
