"""KML ground overlays. GDAL's driver reads only one overlay of a document, and ignores its rotation."""

import math
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import ElementTree

from geoloc.arrays import Points
from geoloc.errors import GeolocError
from geoloc.inputs.maps.control_points import PolynomialTransform
from geoloc.inputs.maps.georeference import Georeference
from geoloc.inputs.maps.limits import MAX_RESOLUTION_M
from geoloc.inputs.maps.rasters import check_raster, open_raster


def read_overlays(documents: list[Path]) -> dict[Path, Georeference]:
    """Return the georeference of each overlay image in `documents`. Of a super-overlay, drop redundant levels."""
    georeferences: dict[Path, Georeference] = {}
    has_levels = False
    for document in documents:
        try:
            root = ElementTree.parse(document).getroot()
            overlays = [
                (_resolve_image_path(document, item), _parse_corners(item))
                for item in root.iterfind(".//{*}GroundOverlay")
            ]
        except (OSError, ValueError, ElementTree.ParseError) as error:
            raise GeolocError(f"{document} is damaged or not KML; export it again ({error})") from error
        georeferences |= {image: _make_georeference(document, image, corners) for image, corners in overlays}
        has_levels |= root.find(".//{*}Region/{*}Lod") is not None
    return _drop_redundant_levels(georeferences) if has_levels and georeferences else georeferences


def _drop_redundant_levels(georeferences: dict[Path, Georeference]) -> dict[Path, Georeference]:
    """Return the finest level, and each usable coarser level that has an overlay with no finer overlay in it."""
    resolutions_m = np.array([georeference.resolution_m for georeference in georeferences.values()])
    outlines = np.array([georeference.outline_lon_lat for georeference in georeferences.values()])
    levels = np.rint(np.log2(resolutions_m / resolutions_m.min()))  # Each level halves the resolution.
    centres, kept_levels = outlines.mean(axis=1), {0}
    for outline, level, resolution_m in zip(outlines, levels, resolutions_m, strict=True):
        finer_centres = centres[levels < level]
        is_inside = (finer_centres >= outline.min(axis=0)) & (finer_centres <= outline.max(axis=0))
        if resolution_m <= MAX_RESOLUTION_M and not is_inside.all(axis=1).any():
            kept_levels.add(int(level))
    return {
        path: georeferences[path] for path, level in zip(georeferences, levels, strict=True) if level in kept_levels
    }


def _resolve_image_path(document: Path, overlay: Element) -> Path:
    """Return the path of the local image that `overlay` refers to."""
    link = overlay.findtext("{*}Icon/{*}href", "").strip()
    for name in (link, unquote(link).replace("\\", "/")):
        if not name.startswith(("//", "\\\\")) and (document.parent / name).is_file():
            return document.parent / name
    raise GeolocError(
        f"{document} refers to {link}, which is not a local image; save it as a KMZ that holds its images"
    )


def _parse_corners(overlay: Element) -> Points:
    """Return the longitude and latitude of the corners of `overlay`, anticlockwise from the bottom left."""
    if quad := overlay.findtext("{*}LatLonQuad/{*}coordinates"):
        corners = np.array([point.split(",")[:2] for point in quad.split()[:4]], float).reshape(4, 2)
        corners[:, 0] -= 360 * np.round((corners[:, 0] - corners[0, 0]) / 360)
        return corners
    west, south, east, north = (
        float(overlay.findtext(f"{{*}}LatLonBox/{{*}}{side}", "")) for side in ("west", "south", "east", "north")
    )
    width, latitude = (east - west) % 360 or 360, (south + north) / 2
    longitude_scale = math.cos(math.radians(latitude))
    rotation = np.exp(1j * math.radians(float(overlay.findtext("{*}LatLonBox/{*}rotation") or 0)))
    offsets = (
        rotation
        * (np.array([-1, 1, 1, -1]) * width * longitude_scale + 1j * np.array([-1, -1, 1, 1]) * (north - south))
        / 2
    )
    return np.column_stack([west + width / 2 + offsets.real / longitude_scale, latitude + offsets.imag])


def _make_georeference(document: Path, image: Path, corners: Points) -> Georeference:
    """Return a georeference that maps `image` bilinearly to `corners`."""
    check_raster(image)
    with open_raster(image) as dataset:
        height, width = dataset.shape
    if not (np.abs(corners[:, 1]).max() <= 90 and np.ptp(corners, axis=0).min() > 0):
        raise GeolocError(f"{document} puts {image.name} nowhere on Earth; check its corners")
    x, y = np.mgrid[0:1:3j, 0:1:3j].reshape(2, -1)
    lon_lat = np.column_stack([(1 - x) * y, x * y, x * (1 - y), (1 - x) * (1 - y)]) @ corners
    transform = PolynomialTransform.fit(np.column_stack([x * width, y * height]), lon_lat, 2, (width, height))
    return Georeference("EPSG:4326", width, height, transform)
