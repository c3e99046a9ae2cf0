"""The camera's altitude. A run takes all altitudes from one source, because each source has its own vertical datum."""

from collections.abc import Collection
from enum import Enum

from PIL.ExifTags import GPS

from geoloc.inputs.photos.tags import Tags
from geoloc.inputs.photos.xmp import parse_number
from geoloc.results import Fix


class AltitudeSource(Enum):
    """Where the altitudes of a run come from."""

    TERRAIN = "the terrain model"
    EXIF = "GPSAltitude"
    XMP = "AbsoluteAltitude"

    def read_altitude_m(self, fix: Fix, tags: Tags) -> float | None:
        """Return the altitude of `fix`'s camera, whose photo has `tags`, or `None` if this source has none."""
        return fix.altitude_m if self is AltitudeSource.TERRAIN else _read_tag_altitude_m(self, tags)


def select_altitude_tag(photo_tags: Collection[Tags]) -> AltitudeSource | None:
    """Return the altitude tag that the most photos have, or `None` if more than half of them lack it."""
    counts = {
        source: sum(_read_tag_altitude_m(source, tags) is not None for tags in photo_tags)
        for source in (AltitudeSource.EXIF, AltitudeSource.XMP)
    }
    source = max(counts, key=counts.__getitem__)
    return source if 2 * counts[source] >= max(len(photo_tags), 1) else None


def _read_tag_altitude_m(source: AltitudeSource, tags: Tags) -> float | None:
    if source is AltitudeSource.EXIF:
        value = tags.gps_tags.get(GPS.GPSAltitude, 0)
        sign = -1 if tags.gps_tags.get(GPS.GPSAltitudeRef) in (1, b"\1") else 1
    else:
        value, sign = next((text for name, text in tags.xmp.items() if name.endswith(":AbsoluteAltitude")), 0), 1
    return sign * (parse_number(value) or 0) or None  # Cameras write 0 without GNSS reception.
