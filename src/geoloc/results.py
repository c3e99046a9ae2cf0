"""The results of the locator and the tracker."""

import math
from dataclasses import asdict, dataclass, field, fields, replace
from enum import StrEnum
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from geoloc.arrays import Array, Matrix, Points
from geoloc.errors import GeolocError, check_type
from geoloc.geometry.camera import Camera, compute_heading_deg
from geoloc.geometry.geodesy import LatLon, LocalPlane
from geoloc.geometry.ground import GroundModel
from geoloc.geometry.homography import apply, compute_ground_outline, compute_jacobian
from geoloc.geometry.matches import GroundMatches
from geoloc.geometry.pixels import SourcePixels
from geoloc.geometry.projection import Projection


@dataclass(frozen=True)
class GroundPoint:
    """The ground that one pixel shows, in WGS84."""

    lat: float
    lon: float
    radius95_m: float
    altitude_m: float | None
    """The height over the terrain model's datum, or `None` without a terrain model."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return asdict(self)


@dataclass(frozen=True, slots=True)
class TiePoints:
    """The points by which an adjustment tied one photo to others."""

    neighbours: tuple[int, ...]
    """The indices of the photos that it is tied to, among those that were located together."""
    in_unit: Points
    positions_m: Array
    """(n, 3), on the fix's plane. Photos that observe the same point have identical rows."""


@dataclass(frozen=True, kw_only=True)
class BaseResult:
    """The fields that every result has."""

    status: ClassVar[str]
    file: str = ""
    ms: float = 0.0
    """The part of the run's wall time that is attributed to this frame, including decoding."""
    time_s: float | None = None
    """In a track, the time since its start."""
    clock: str | None = None
    """For a live source, the frame's arrival time in UTC, in ISO 8601."""
    latency_ms: float | None = None
    """The time from the frame's arrival to this result."""

    def to_dict(self) -> dict[str, Any]:
        """Return `status` and the scalar fields as JSON values. Fields with `repr=False` are internal, and omitted."""
        values = {item.name: getattr(self, item.name) for item in fields(self) if item.repr}
        scalars = {name: value.item() if isinstance(value, np.generic) else value for name, value in values.items()}
        return {"status": self.status, **scalars}


@dataclass(frozen=True, kw_only=True)
class Fix(BaseResult):
    """Where a frame was taken, in WGS84."""

    status: ClassVar[str] = "fix"
    lat: float | None
    """The camera's latitude. It is `None`, like `lon`, `height_m` and `tilt_deg`, where the camera is undetermined."""
    lon: float | None
    center_lat: float
    """The latitude of the ground at the image's centre."""
    center_lon: float
    height_m: float | None
    heading_deg: float
    tilt_deg: float | None
    """The angle between the optical axis and nadir."""
    radius95_m: float
    """The radius around `position` that contains the truth with 95 % probability."""
    inliers: int
    confidence: float | None = None
    """The probability that the location is correct. It is `None` for a tracked frame that was not searched for."""
    plane: LocalPlane = field(repr=False)
    camera: Camera = field(repr=False, compare=False)
    """The camera on `plane`. Where `lat` is `None`, it is only one of many cameras that explain the image."""
    matches: GroundMatches | None = field(default=None, repr=False, compare=False)
    """The map correspondences that `inliers` counts. None where this frame was not matched to the map."""
    unit_to_plane: Matrix = field(repr=False, compare=False)
    """From the upright, undistorted image's unit square to `plane`. Its third coordinate is positive on the ground."""
    projection: Projection = field(repr=False, compare=False)
    """Projects between that unit square and the ground. Unlike `unit_to_plane`, it follows the terrain model."""
    pixels: SourcePixels = field(repr=False)
    source: str = "map"
    """What the position rests on: `map` if this frame matches the map, `ties` if it is placed by the photos that it
    overlaps, or `motion` where the tracker propagated it from other frames."""
    ties: TiePoints | None = field(default=None, repr=False, compare=False)
    """None where the photo was not adjusted together with others."""

    @property
    def position(self) -> LatLon:
        """The camera's position or, where that is unknown, the ground at the image's centre."""
        if self.lat is None or self.lon is None:
            return LatLon(self.center_lat, self.center_lon)
        return LatLon(self.lat, self.lon)

    @property
    def altitude_m(self) -> float | None:
        """The camera's height over the terrain model's datum, or `None` without a terrain model or a camera."""
        return float(self.projection.camera.pose.height_m) if self.projection.terrain and self.lat is not None else None

    def to_dict(self) -> dict[str, Any]:
        """Return the scalar fields, `altitude_m` and `footprint` as JSON values."""
        return super().to_dict() | {"altitude_m": self.altitude_m, "footprint": list(map(asdict, self.footprint))}

    def is_consistent_with(self, other: Fix) -> bool:
        """Return whether the 95 % circles of this fix and `other` overlap."""
        return self.position.compute_distance_m(other.position) <= self.radius95_m + other.radius95_m

    def ground_at(self, x: float, y: float) -> GroundPoint | None:
        """Return the ground at pixel (`x`, `y`) of the upright source photo, or `None` if it shows no ground."""
        _check_numbers(x=x, y=y)
        if not self._is_in_photo(x, y):
            raise GeolocError(
                f"{x:g},{y:g} is outside {self.file or 'the photo'}, which is {self.pixels.width} × "
                f"{self.pixels.height} px; count x from its left edge and y from its top"
            )
        point_unit = self.pixels.to_unit(np.array([[x, y]]))
        ground_m = self.projection.to_ground(point_unit)
        if np.isnan(ground_m).any() or (self.pixels.corners and np.abs(point_unit - 0.5).max() > 0.5):
            return None
        position, radius_m = self.plane.to_wgs84(ground_m[0]), float(self.projection.compute_radius95_m(ground_m)[0])
        return GroundPoint(
            position.lat, position.lon, radius_m, float(ground_m[0, 2]) if self.projection.terrain else None
        )

    def pixel_at(self, lat: float, lon: float) -> tuple[float, float] | None:
        """Return the pixel that shows the ground at (`lat`, `lon`), or `None` if that is not in the photo."""
        _check_numbers(lat=lat, lon=lon)
        point_unit = self.projection.to_unit(self.plane.from_wgs84(lat, lon)[None])[0]
        x, y = self.pixels.from_unit(point_unit).tolist()
        # Far outside the image, the distortion polynomial folds back into it.
        return (
            (x, y)
            if self._is_in_photo(x, y) and np.allclose(self.pixels.to_unit(np.array([x, y])), point_unit, atol=0.01)
            else None
        )

    def _is_in_photo(self, x: float, y: float) -> bool:
        return -0.5 <= x <= self.pixels.width and -0.5 <= y <= self.pixels.height

    @property
    def footprint(self) -> list[LatLon]:
        """The outline of the visible ground. For an oblique frame it is clipped well before the horizon."""
        outline = compute_ground_outline(self.unit_to_plane)
        ground_m = self.projection.to_ground(outline)[:, :2]
        outline_m = np.where(np.isnan(ground_m), apply(self.unit_to_plane, outline), ground_m)
        return [self.plane.to_wgs84(corner_m) for corner_m in outline_m]


def _check_numbers(**arguments: object) -> None:
    for name, value in arguments.items():
        check_type(name, value, Real, "a number")


def build_fix(
    camera: Camera,
    ground: GroundModel,
    pixels: SourcePixels,
    *,
    inliers: int,
    source: str = "map",
    matches: GroundMatches | None = None,
    is_determined: bool = True,
) -> Fix:
    """Return the fix of a frame that `camera` took of `ground`.

    The camera's position is reported if its intrinsics are known and `is_determined` is true. Otherwise the fix gives
    only the ground at the image's centre.
    """
    plane, pose, projection = ground.plane, camera.pose, Projection(camera, ground)
    centre_unit, centre_m = projection.locate_centre()
    centre, unit_to_plane = plane.to_wgs84(centre_m), ground.unit_to_plane
    height_m = float(pose.height_m - ground.sample_heights_m(pose.position_m[None])[0])
    if unit_to_plane is None:  # Approximate the ground by the level plane through the camera's nadir point.
        unit_to_plane = replace(pose, height_m=height_m).rays_to_plane @ camera.intrinsics.unit_to_rays
    if is_determined and camera.intrinsics.is_known:
        position, heading_deg = plane.to_wgs84(pose.position_m), pose.heading_deg
        radius_m = math.hypot(camera.radius95_m, ground.map_accuracy_m)
    else:
        position, heading_deg = None, compute_heading_deg(compute_jacobian(unit_to_plane, centre_unit))
        radius_m = float(projection.compute_radius95_m(centre_m[None])[0])
    return Fix(
        lat=position.lat if position else None,
        lon=position.lon if position else None,
        center_lat=centre.lat,
        center_lon=centre.lon,
        height_m=height_m if position else None,
        heading_deg=(heading_deg + plane.compute_grid_north_deg(centre_m[:2])) % 360,
        tilt_deg=pose.tilt_deg if position else None,
        radius95_m=radius_m,
        inliers=inliers,
        plane=plane,
        camera=camera,
        matches=matches,
        unit_to_plane=unit_to_plane,
        projection=projection,
        pixels=pixels,
        source=source,
    )


class RefusalCode(StrEnum):
    """The cause of a refusal. The values are stable; the wording of `reason`, which users read, is not."""

    reason: str

    def __new__(cls, value: str, reason: str = "") -> Self:
        member = str.__new__(cls, value)
        member._value_, member.reason = value, reason
        return member

    BLANK = "blank", "the photo is blank"
    AREA_OUTSIDE_MAP = "area_outside_map", "the search area is outside the map"
    NO_MATCH = "no_match", "no place in the map matches well enough"
    MIRRORED = "mirrored", "the photo seems to be mirrored: flipped over, it matches the map"
    AMBIGUOUS = "ambiguous", "ambiguous: distant places match about equally well"
    UNSOLVED = "unsolved", "a place looks alike, but no camera position explains the matches"
    OUTSIDE_AREA = "outside_area", "the best match is outside the search area"
    UNANCHORED = "unanchored", "it overlaps other photos, but together they match no place in the map well enough"
    CONTRADICTED = "contradicted", "it resembles a place in the map, but the photos that overlap it do not match there"
    CONTESTED = "contested", "ambiguous: its ties and its matches lead to different places"
    MIRRORED_CAMERA = "mirrored_camera", "other photos of this camera are mirrored, so this one probably is too"
    UNLINKED = "unlinked", "no motion links this frame to a map fix"
    RADIUS_TOO_LARGE = "radius_too_large", "its radius is over the limit"


@dataclass(frozen=True, kw_only=True)
class NoFix(BaseResult):
    """A refusal: the frame was read, but not located."""

    status: ClassVar[str] = "no_fix"
    code: RefusalCode
    reason: str
    best_guess: Matrix | None = field(default=None, repr=False, compare=False)
    """The `unit_to_plane` homography of the most probable candidate. It is unconfirmed, and only for display."""

    @classmethod
    def from_code(cls, code: RefusalCode, best_guess: Matrix | None = None) -> Self:
        """Return the refusal that gives the standard reason of `code`."""
        return cls(code=code, reason=code.reason, best_guess=best_guess)

    def to_dict(self) -> dict[str, Any]:
        """Return the scalar fields as JSON values."""
        return super().to_dict() | {"code": str(self.code)}


@dataclass(frozen=True, kw_only=True)
class Failure(BaseResult):
    """A file in a batch that could not be read."""

    status: ClassVar[str] = "error"
    reason: str


Result = Fix | NoFix | Failure
