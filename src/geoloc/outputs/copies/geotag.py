"""A copy of a photo with its fix in the GPS tags."""

import struct
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL.ExifTags import GPS
from PIL.TiffImagePlugin import IFDRational

from geoloc.errors import GeolocError
from geoloc.files import write_atomically
from geoloc.inputs.photos.reading import read_photo
from geoloc.outputs.copies import xmp
from geoloc.outputs.copies.retagging import TagUpdate, replace_tags
from geoloc.outputs.source import SourceImage
from geoloc.outputs.survey import odm
from geoloc.results import Fix

_PROCESSING_METHOD = b"ASCII\0\0\0geoloc"
_TAGS_OF_VERSION_0_1 = {0, 1, 2, 3, 4, GPS.GPSMapDatum, GPS.GPSHPositioningError}
UNKNOWN_ALTITUDE_SIGMA_M = 1000
"""OpenDroneMap takes a missing altitude as 0 m. With this standard deviation, that cannot distort the model."""


def write_geotagged(source: SourceImage, fix: Fix, path: Path) -> None:
    """Copy the JPEG, PNG or TIFF of `source` to `path`, with the camera position of `fix` in its GPS tags."""
    photo, sigma_m = source.photo, odm.compute_sigma_m(fix)
    if photo is None or fix.lat is None:
        raise GeolocError(f"{photo} has no camera position to tag; if its field of view is unknown, pass --hfov")
    properties = {
        "Camera:GPSXYAccuracy": f"{sigma_m:.2f}",
        "Camera:GPSZAccuracy": f"{UNKNOWN_ALTITUDE_SIGMA_M if source.altitude_m is None else sigma_m:.2f}",
        xmp.SOURCE_DIGEST: source.sha256,
    }
    try:
        tagged = replace_tags(photo.read_bytes(), TagUpdate(_build_gps_tags(fix, source), properties))
    except (OSError, ValueError, struct.error, zlib.error) as error:
        raise GeolocError(f"{photo} cannot be geotagged ({error}); export it again as a JPEG, PNG or TIFF") from error
    write_atomically(path, tagged)


def is_copy_of(path: Path, source: SourceImage) -> bool:
    """Return whether the geotagged copy at `path` was made from the photo of `source`.

    A copy that records no digest must have the photo's capture time and pixels.
    """
    tags = SourceImage(path).tags
    if digest := tags.xmp.get(xmp.SOURCE_DIGEST):
        return digest == source.sha256
    with suppress(GeolocError):
        if source.photo and tags.capture_time == source.tags.capture_time:
            return np.array_equal(read_photo(path).image, read_photo(source.photo).image)
    return False


def is_geotagged_copy(path: Path) -> bool:
    """Return whether the photo at `path` was written by `--geotag`."""
    gps = SourceImage(path).tags.gps_tags
    return gps.get(GPS.GPSProcessingMethod) == _PROCESSING_METHOD or set(gps) == _TAGS_OF_VERSION_0_1


def _build_gps_tags(fix: Fix, source: SourceImage) -> dict[int, object]:
    """Return the GPS IFD for `fix`, with the altitude and the GPS date and time of `source`."""
    point, original_tags = fix.position, source.tags.gps_tags
    tags: dict[int, object] = {
        GPS.GPSVersionID: b"\2\3\0\0",
        GPS.GPSLatitudeRef: "N" if point.lat >= 0 else "S",
        GPS.GPSLatitude: _to_sexagesimal(point.lat),
        GPS.GPSLongitudeRef: "E" if point.lon >= 0 else "W",
        GPS.GPSLongitude: _to_sexagesimal(point.lon),
        GPS.GPSMapDatum: "WGS-84",
        GPS.GPSProcessingMethod: _PROCESSING_METHOD,
        GPS.GPSHPositioningError: _to_rational(fix.radius95_m),
    }
    if (altitude_m := source.altitude_m) is not None:
        tags |= {GPS.GPSAltitudeRef: bytes([altitude_m < 0]), GPS.GPSAltitude: _to_rational(abs(altitude_m))}
    if isinstance(date := original_tags.get(GPS.GPSDateStamp), str):
        tags[GPS.GPSDateStamp] = date
    with suppress(KeyError, TypeError, ValueError, OverflowError, ZeroDivisionError):
        tags[GPS.GPSTimeStamp] = tuple(_to_rational(float(part), 1_000_000) for part in original_tags[GPS.GPSTimeStamp])
    return tags


def _to_rational(value: float, denominator: int = 1000) -> IFDRational:
    return IFDRational(round(value * denominator), denominator)


def _to_sexagesimal(angle_deg: float) -> tuple[IFDRational, ...]:
    """Return the magnitude of `angle_deg` as EXIF's degrees, minutes and seconds."""
    units_per_second = 10_000  # 3 mm
    minutes, remainder = divmod(round(abs(angle_deg) * 3600 * units_per_second), 60 * units_per_second)
    return IFDRational(minutes // 60), IFDRational(minutes % 60), IFDRational(remainder, units_per_second)
