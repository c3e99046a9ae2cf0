"""Seeded random flights, with the disturbances that make an image's motion differ from the aircraft's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from geoloc.arrays import Array, Image, Points
from geoloc.frame import Frame, Telemetry
from geoloc.geometry.camera import NADIR_PITCH_DEG, Camera, Intrinsics, Pose, camera_to_world
from geoloc.geometry.grid import Grid
from geoloc.geometry.homography import apply
from geoloc.synthetic.noise import make_rng, sample_smooth_noise

DISTURBANCES = ("tilt", "bank", "zoom", "freeze", "cut", "slope", "cloud", "dissolve", "rows")
_LASTING_KINDS, _GROUND_KINDS = ("tilt", "zoom"), ("slope", "rows")
"""The first persist after they end, and the second are in view before the aircraft reaches them."""
DISTURBANCE_PROBABILITY = 0.22
"""Of each kind. A flight has 2 on average, which may overlap, and one flight in nine has none."""
OVERLAY_PROBABILITY, COMPASS_PROBABILITY = 0.25, 0.7
FRAME_SIZE, NOISE_SIGMA = (320, 180), 2.0
RECOVERY_S = 2.5
"""A frame counts as undisturbed from this long after a disturbance ends."""
MAX_RANGE_HEIGHTS = 6
SKY_GREY = 200
SOIL_RGB, CROWN_RGB, SOIL_TEXTURE = np.float32([130, 110, 70]), np.float32([30, 80, 25]), 0.1


@dataclass(frozen=True)
class Disturbance:
    """An event from `start_s` to `end_s`. `size` is from 0 to 1, and `sign` is its direction."""

    start_s: float
    end_s: float
    size: float
    sign: int

    def compute_progress(self, time_s: float) -> float:
        """Return a smooth step from 0 at `start_s` to 1 at `end_s`."""
        fraction = min(max((time_s - self.start_s) / (self.end_s - self.start_s), 0), 1)
        return fraction**2 * (3 - 2 * fraction)


_ABSENT = Disturbance(1e9, 2e9, 0, 1)


@dataclass(frozen=True)
class FlightFrame:
    """A generated frame and its truth."""

    frame: Frame
    time_s: float
    positions_m: list[Points]
    """The aircraft's position at `time_s`. During a dissolve there are two, one for each scene in the image."""
    is_disturbed: bool

    def compute_error_m(self, position_m: Points) -> float:
        return min(math.dist(position_m, each) for each in self.positions_m)


class RandomFlight:
    """A flight of `duration_s` over the orthophoto `ground` on `grid`, which `seed` determines.

    The telemetry states the height, the pitch and the lens at the start, and follows only the heading, if that. The
    flight starts within `spread_m` of the grid's centre. Its speed changes smoothly, and may be 0.
    """

    def __init__(self, seed: int, ground: Image, grid: Grid, duration_s: float = 8, spread_m: float = 150) -> None:
        self._seed, self._ground, self._grid, self._duration_s = seed, ground, grid, duration_s
        rng = make_rng(seed, "flight")
        self.rate_hz = float(rng.choice([2, 5, 10, 10, 15]))
        self._pitch_deg = float(rng.choice([NADIR_PITCH_DEG, rng.uniform(-75, -45)], p=[0.6, 0.4]))
        self._height_m, self._hfov_deg = rng.uniform(70, 130), rng.uniform(60, 85)
        self._speeds_m_s = rng.uniform(3, 20, 2) * (rng.random(2) > 0.15)
        self._course, self._turn_rate = rng.uniform(0, math.tau), rng.normal(0, 0.08)
        self._yaw_offset_deg, self._climb_m_s = rng.normal(0, 30), rng.normal(0, 1)
        centre_m = apply(grid.pixels_to_plane, np.array([grid.width, grid.height]) / 2)
        self._start_m = centre_m + rng.uniform(-spread_m, spread_m, 2)
        self._jumps_m = {kind: rng.uniform(-spread_m, spread_m, 2) for kind in ("cut", "dissolve")}
        self._fall_direction, self._wind_m_s = rng.uniform(0, math.tau), rng.normal(0, 8, 2)
        self.telemetry = Telemetry(self._height_m * rng.normal(1, 0.05), None, self._pitch_deg, None, self._hfov_deg)
        self._compass_error_deg = rng.normal(0, 5) if rng.random() < COMPASS_PROBABILITY else None
        self._has_overlay = rng.random() < OVERLAY_PROBABILITY
        self.disturbances: dict[str, Disturbance] = {}
        for kind in DISTURBANCES:
            start_s, length_s, size, draw = rng.uniform((0.15 * duration_s, 1, 0, 0), (0.6 * duration_s, 4, 1, 1))
            if rng.random() < DISTURBANCE_PROBABILITY:
                end_s = start_s + (1e-6 if kind == "cut" else length_s)
                self.disturbances[kind] = Disturbance(start_s, end_s, size, 1 if draw < 0.5 else -1)

    def generate_frames(self) -> Iterator[FlightFrame]:
        rng, freeze, image = make_rng(self._seed, "sensor"), self._get_disturbance("freeze"), None
        # An edit replaces a frozen image too.
        edits_s = (self._get_disturbance(kind).start_s for kind in ("cut", "dissolve"))
        thaw_s = min([freeze.end_s, *(edit_s for edit_s in edits_s if edit_s > freeze.start_s - 1 / self.rate_hz)])
        for index in range(round(self._duration_s * self.rate_hz)):
            time_s = index / self.rate_hz
            if image is None or not freeze.start_s <= time_s < thaw_s:
                mix = self._get_disturbance("dissolve").compute_progress(time_s)
                scenes = [(weight, is_second) for weight, is_second in ((1 - mix, False), (mix, True)) if weight]
                mixed = sum(weight * self._render_scene(time_s, is_second) for weight, is_second in scenes)
                noise = NOISE_SIGMA * rng.standard_normal((*FRAME_SIZE[::-1], 1), np.float32)
                image = np.clip(mixed + noise, 0, 255).astype(np.uint8)
                for y_px in (14, 60, 120, 172) * self._has_overlay:
                    cv2.putText(image, "ALT 100   +++   SPD 12", (8, y_px), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255,) * 3)
            positions_m = [self._compute_position_m(time_s, is_second) for _, is_second in scenes]
            yield FlightFrame(
                Frame(image, self._read_telemetry(time_s), str(index)), time_s, positions_m, self._is_disturbed(time_s)
            )

    def _read_telemetry(self, time_s: float) -> Telemetry:
        if self._compass_error_deg is None:
            return self.telemetry
        return replace(self.telemetry, heading_deg=self._compute_heading_deg(time_s) + self._compass_error_deg)

    def _compute_heading_deg(self, time_s: float) -> float:
        return math.degrees(self._course + self._turn_rate * time_s) + self._yaw_offset_deg

    def _get_disturbance(self, kind: str) -> Disturbance:
        return self.disturbances.get(kind, _ABSENT)

    def _is_disturbed(self, time_s: float) -> bool:
        """Return whether an event is in progress or recent. Some kinds last to the flight's end."""
        return any(
            kind in _GROUND_KINDS
            or (event.start_s <= time_s and (kind in _LASTING_KINDS or time_s < event.end_s + RECOVERY_S))
            for kind, event in self.disturbances.items()
        )

    def _compute_position_m(self, time_s: float, is_second_scene: bool) -> Points:
        times_s = (np.arange(50) + 0.5) * time_s / 50
        speeds_m_s = np.interp(times_s, (0.2 * self._duration_s, 0.8 * self._duration_s), self._speeds_m_s)
        courses = self._course + self._turn_rate * times_s
        flown_m = np.array([np.sin(courses), np.cos(courses)]) @ speeds_m_s * time_s / 50
        jumps_m = (
            self._jumps_m["cut"] * (time_s >= self._get_disturbance("cut").start_s)
            + self._jumps_m["dissolve"] * is_second_scene
        )
        return np.asarray(self._start_m + flown_m + jumps_m)

    def _compute_camera(self, time_s: float, is_second_scene: bool) -> Camera:
        tilt, bank, zoom = map(self._get_disturbance, ("tilt", "bank", "zoom"))
        target_deg = -70 + 30 * tilt.size if self._pitch_deg < -70 else NADIR_PITCH_DEG
        pitch_deg = self._pitch_deg + (target_deg - self._pitch_deg) * tilt.compute_progress(time_s)
        course = self._course + self._turn_rate * time_s
        bank_angle = math.radians(bank.sign * (8 + 24 * bank.size)) * math.sin(math.pi * bank.compute_progress(time_s))
        banking = cv2.Rodrigues(bank_angle * np.array([math.sin(course), math.cos(course), 0]))[0]
        rotation = banking @ camera_to_world(self._compute_heading_deg(time_s), pitch_deg)
        log_zoom = math.log(1.3 + 1.7 * zoom.size) * zoom.compute_progress(time_s)
        lens = Intrinsics.from_hfov(self._hfov_deg, FRAME_SIZE[0] / FRAME_SIZE[1]).apply_step(
            np.array([log_zoom, 0, 0])
        )
        east_m, north_m = self._compute_position_m(time_s, is_second_scene)
        return Camera(lens, Pose(east_m, north_m, self._height_m + self._climb_m_s * time_s, rotation))

    @cached_property
    def _pixels_unit(self) -> Array:
        """(rows, columns, 3): the homogeneous coordinates of each pixel in the unit square."""
        x, y = np.meshgrid(*((np.arange(side) + 0.5) / side for side in FRAME_SIZE))
        return np.stack([x, y, np.ones_like(x)], axis=-1).astype(np.float32)

    def _render_scene(self, time_s: float, is_second_scene: bool) -> Array:
        """Return the float image of the ground, which is level up to a ridge and may fall away beyond it."""
        camera, slope, cloud = (
            self._compute_camera(time_s, is_second_scene),
            self._get_disturbance("slope"),
            self._get_disturbance("cloud"),
        )
        pose = camera.pose
        rays = cv2.transform(self._pixels_unit, pose.rotation @ camera.intrinsics.unit_to_rays)
        depths_m = pose.height_m / np.maximum(-rays[..., 2], 1e-3)
        if slope is not _ABSENT:
            gradient = math.tan(math.radians(10 + 15 * slope.size)) * np.array(
                [math.sin(self._fall_direction), math.cos(self._fall_direction)], np.float32
            )
            # The ridge lies under the aircraft at the slope's start.
            clearance_m = pose.height_m + gradient @ (
                pose.position_m - self._compute_position_m(slope.start_s, is_second_scene)
            )
            depths_m = np.maximum(
                depths_m, float(clearance_m) / np.maximum(-rays[..., 2] - rays[..., :2] @ gradient, 1e-3)
            )
        points_m = pose.position_m.astype(np.float32) + rays[..., :2] * depths_m[..., None]
        pixels = cv2.transform(points_m, self._grid.plane_to_pixels[:2])
        image = cv2.remap(self._ground, pixels, None, cv2.INTER_LINEAR, borderValue=(SKY_GREY,) * 3).astype(np.float32)
        if (rows := self._get_disturbance("rows")) is not _ABSENT:
            self._plant_rows(
                image, points_m - self._compute_position_m(rows.start_s, is_second_scene), 5 + 5 * rows.size
            )
        image[depths_m > MAX_RANGE_HEIGHTS * pose.height_m] = SKY_GREY
        if opacity := min(1.6 * math.sin(math.pi * cloud.compute_progress(time_s)), 1) * (time_s < cloud.end_s):
            # The cloud is halfway down, and drifts with the wind.
            cloud_m = (points_m[::4, ::4] + pose.position_m) / 2 - self._wind_m_s * time_s
            octaves = (sample_smooth_noise(cloud_m, self._seed, f"cloud {size_m}", size_m) for size_m in (7, 17, 41))
            texture = cv2.resize((SKY_GREY + 10 * sum(octaves, np.zeros(1))).astype(np.float32), FRAME_SIZE)
            image += opacity * (texture[..., None] - image)
        return image

    def _plant_rows(self, image: Array, offsets_m: Array, spacing_m: float) -> None:
        """Paint identical trees, which the map lacks, on the ground whose `offsets_m` lie ahead of the aircraft."""
        sin, cos = math.sin(self._course), math.cos(self._course)
        along, across = cv2.split(cv2.transform(offsets_m.astype(np.float32), np.array([[sin, cos], [cos, -sin]])))
        crowns = np.clip(np.cos(math.tau / spacing_m * along) + np.cos(math.tau / spacing_m * across), 0, 1)
        plantation = SOIL_RGB + crowns[..., None] * (CROWN_RGB - SOIL_RGB) + SOIL_TEXTURE * image
        np.copyto(image, plantation, where=along[..., None] > 0)
