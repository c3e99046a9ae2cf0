"""Position corrections that ArcGIS stores beside a georeferenced raster, and that GDAL does not apply."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import ElementTree

from geoloc.arrays import Matrix, Points
from geoloc.errors import GeolocError
from geoloc.geometry.homography import apply
from geoloc.inputs.maps.control_points import MIN_CONTROL_POINTS

MAX_UNCORRECTED_OFFSET_PX = 2
"""Control points within this distance of the raster's own transform only restate it."""


@dataclass(frozen=True, eq=False)
class Correction:
    """Control points that replace a raster's own transform."""

    points_px: Points
    points_crs: Points
    crs: str | None


def read_correction(path: Path, pixels_to_crs: Matrix, size: tuple[int, int]) -> Correction | None:
    """Return the correction to `pixels_to_crs` of the raster at `path`, if any. Raise if it cannot be applied."""
    sidecar = path.with_name(f"{path.name}.aux.xml")
    try:
        root = ElementTree.parse(sidecar).getroot() if sidecar.is_file() else Element("PAMDataset")
        transforms = root.findall(".//SourceGCPs/..")
        sources, targets = (_parse_points(root, name) for name in ("SourceGCPs", "TargetGCPs"))
    except (OSError, ValueError, ElementTree.ParseError) as error:
        raise GeolocError(f"{sidecar} cannot be read, and may hold a georeference; restore or delete it") from error
    if not sources.size:
        # A `.tfwx` may be only an approximation of the correction, so it is not applied alone.
        for suffix in (f".{path.suffix[1:2]}{path.suffix[-1:]}wx", f"{path.suffix}wx"):
            for world_file in filter(Path.is_file, map(path.with_suffix, (suffix.lower(), suffix.upper()))):
                raise _make_correction_error(path, world_file)
        return None
    if len(transforms) == 1 and len(sources) == len(targets):
        crs_to_pixels = np.linalg.inv(pixels_to_crs)
        # The source points are in the raster's map coordinates, or in pixels with y up if it had none at the time.
        if np.abs(apply(crs_to_pixels, targets) - np.abs(sources)).max() <= MAX_UNCORRECTED_OFFSET_PX:
            return None
        points_px = apply(crs_to_pixels, sources)
        if len(sources) >= MIN_CONTROL_POINTS and (np.abs(points_px / size - 0.5) < 1).all():
            return Correction(points_px, targets, transforms[0].findtext("SpatialReference/WKT"))
    raise _make_correction_error(path, sidecar)


def _parse_points(root: Element, name: str) -> Points:
    return np.array([float(number.text or "") for number in root.iterfind(f".//{name}/Double")]).reshape(-1, 2)


def _make_correction_error(path: Path, sidecar: Path) -> GeolocError:
    return GeolocError(
        f"{sidecar} holds an ArcGIS correction to the position of {path.name} that geoloc cannot apply; "
        "export the raster from ArcGIS as a new GeoTIFF, or remove that file if it is obsolete"
    )
