"""Lens calibrations in manufacturers' XMP tags. Each parser returns `None` unless its tags are complete."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from geoloc.geometry.lens import Lens
from geoloc.inputs.photos.xmp import parse_number, parse_numbers, parse_positive

MAX_CALIBRATION_RATIO = 1.25  # A larger ratio to the nominal focal length implies another image size.
MAX_OFFSET = 0.1  # Of the longer side. A larger principal point offset implies another origin.
MAX_COEFFICIENT = 100
MIN_FOCAL_IN_PIXELS = 200  # Early MicaSense firmware writes pixels instead of millimetres.
FOCAL_RANGE = (0.1, 50)  # Fractions of the longer side: from a circular fisheye to a 1° field of view.


@dataclass(frozen=True)
class Sensor:
    """The geometry of the original photo, according to its EXIF tags."""

    side_px: float
    """The longer side."""
    aspect: float
    """The longer side divided by the shorter."""
    focal: float | None
    """The focal length as a fraction of the longer side."""
    pixels_per_mm: float | None


def parse_lens(xmp: Mapping[str, str], sensor: Sensor) -> Lens | None:
    """Return the uncorrected lens model in `xmp`, in the sensor's own orientation and before digital zoom."""
    lens = _parse_dji_lens(xmp, sensor) or _parse_skydio_lens(xmp, sensor) or _parse_pix4d_lens(xmp, sensor)
    if lens is None or not all(FOCAL_RANGE[0] < focal < FOCAL_RANGE[1] for focal in lens.focal):
        return None
    is_plausible = max(map(abs, (*lens.radial, *lens.tangential))) < MAX_COEFFICIENT
    return lens if is_plausible and max(map(abs, lens.offset)) < MAX_OFFSET else None


def _parse_dji_lens(xmp: Mapping[str, str], sensor: Sensor) -> Lens | None:
    values = parse_numbers(xmp.get("drone-dji:DewarpData", "").rpartition(";")[2])
    if len(values) != 9 or values[0] <= 0 or parse_number(xmp.get("drone-dji:DewarpFlag")) == 1:
        return None
    fx, fy, cx, cy, k1, k2, p1, p2, k3 = values
    side_px = 2 * (parse_positive(xmp.get("drone-dji:CalibratedOpticalCenterX")) or sensor.side_px / 2)
    if sensor.focal and not _are_consistent(fx / side_px, sensor.focal):
        side_px = fx / sensor.focal
    return Lens((fx, fy), (cx, cy), (k1, k2, k3), (p2, p1)).apply_zoom(1 / side_px)


def _parse_skydio_lens(xmp: Mapping[str, str], sensor: Sensor) -> Lens | None:
    names = (f"drone-skydio:Calibrated{name}/{axis}" for name in ("FocalLength", "OpticalCenter") for axis in "XY")
    fx, fy, cx, cy = (parse_positive(xmp.get(name)) for name in names)
    radial = parse_numbers(xmp.get("drone-skydio:DewarpData"))
    is_distorted = xmp.get("drone-skydio:PhotoDewarpResult", "NONE").endswith("NONE")
    if not (fx and fy and cx and cy and len(radial) == 3 and is_distorted):
        return None
    side_px, offset = _centre_principal_point(cx, cy, sensor.side_px, sensor.aspect)
    return Lens((fx / side_px, fy / side_px), offset, tuple(radial))


def _parse_pix4d_lens(xmp: Mapping[str, str], sensor: Sensor) -> Lens | None:
    side_mm = sensor.side_px / sensor.pixels_per_mm if sensor.pixels_per_mm else None
    offset, centre_mm = (0.0, 0.0), parse_numbers(xmp.get("Camera:PrincipalPoint"))
    if len(centre_mm) == 2 and min(centre_mm) > 0:
        side_mm, offset = _centre_principal_point(centre_mm[0], centre_mm[1], side_mm, sensor.aspect)
    side_px = side_mm * sensor.pixels_per_mm if side_mm and sensor.pixels_per_mm else sensor.side_px
    if xmp.get("Camera:ModelType", "").strip().casefold() == "fisheye":
        return _parse_pix4d_fisheye(xmp, side_px, offset) or (
            Lens((sensor.focal, sensor.focal), offset, fisheye=True) if sensor.focal else None
        )
    focal = parse_positive(xmp.get("Camera:PerspectiveFocalLength"))
    if not (focal and side_mm):
        return None
    in_pixels = focal > MIN_FOCAL_IN_PIXELS and xmp.get("Camera:PerspectiveFocalLengthUnits") != "mm"
    focal /= side_px if in_pixels else side_mm
    distortion = parse_numbers(xmp.get("Camera:PerspectiveDistortion"))
    r1, r2, r3, t1, t2 = distortion if len(distortion) == 5 else [0.0] * 5
    return Lens((focal, focal), offset, (r1, r2, r3), (t2, t1))


def _parse_pix4d_fisheye(xmp: Mapping[str, str], side_px: float, offset: tuple[float, float]) -> Lens | None:
    """Parse Pix4D's fisheye model.

    Its polynomial takes the incidence angle in units of 90°, and its affine matrix scales the result to pixels.
    """
    matrix, polynomial = (
        parse_numbers(xmp.get("Camera:FisheyeAffineMatrix")),
        parse_numbers(xmp.get("Camera:FisheyePolynomial")),
    )
    if len(matrix) != 4 or len(polynomial) < 2 or polynomial[1] <= 0:
        return None
    _, slope, *higher_terms = (term * (2 / math.pi) ** power for power, term in enumerate(polynomial))
    focal = matrix[0] * slope / side_px, matrix[3] * slope / side_px
    return Lens(focal, offset, tuple(term / slope for term in higher_terms), fisheye=True)


def _centre_principal_point(x: float, y: float, side: float | None, aspect: float) -> tuple[float, tuple[float, float]]:
    """Convert the principal point (`x`, `y`), measured from the corner, to an offset from the centre.

    Return the longer side in the unit of `x`, and the offset as a fraction of that side.
    """
    if side is None or not _are_consistent(
        side, 2 * x
    ):  # The size tags are missing or rewritten, so assume a central point.
        return 2 * x, (0, 0)
    offset_y = y / side - 0.5 / aspect
    return side, (
        x / side - 0.5,
        offset_y if abs(offset_y) < MAX_OFFSET / 4 else 0,
    )  # A larger offset implies a 16:9 crop.


def _are_consistent(value: float, reference: float) -> bool:
    return reference / MAX_CALIBRATION_RATIO < value < reference * MAX_CALIBRATION_RATIO
