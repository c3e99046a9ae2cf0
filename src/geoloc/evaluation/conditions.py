"""The camera model and the appearance changes of simulated frames."""

from typing import Annotated, Literal

import cv2
import numpy as np
from pydantic import BeforeValidator, Field

from geoloc.arrays import Image
from geoloc.frame import Telemetry
from geoloc.geometry.camera import NADIR_PITCH_DEG, Pose, camera_to_world
from geoloc.training.augmentation.pipeline import Augmentation
from geoloc.validation import ConfigModel, OneOrMore, Pair, wrap_in_list

EFFECTS = "seasonal_light", "cloud_shadows", "haze", "colour_response", "false_colour", "grey"
PAINTED_SEASONS: dict[str, list[str]] = {
    "same": [],
    "spring": ["regrowth", "crop_change"],
    "autumn": ["regrowth", "crop_change", "leaf_off"],
    "winter": ["regrowth", "leaf_off", "snow"],
}
"""The effects that simulate each season on real imagery. The generated landscape renders its own seasons."""


type SeasonNames = OneOrMore[Literal[*PAINTED_SEASONS]]  # type: ignore[valid-type]
type EffectNames = Annotated[list[Literal[*EFFECTS]], BeforeValidator(wrap_in_list)]  # type: ignore[valid-type]


class SeasonSettings(ConfigModel):
    names: SeasonNames
    light: EffectNames


class SensorSettings(ConfigModel):
    colours: EffectNames
    blur_px: float = Field(ge=0, le=50)
    noise_levels: float = Field(ge=0, le=255)
    jpeg_quality: int | None = Field(ge=1, le=100)


class HeadingSettings(ConfigModel):
    range_deg: Pair[Annotated[float, Field(ge=-360, le=360)]]
    error_deg: float | None = Field(ge=0, le=180)


class TiltSettings(ConfigModel):
    range_deg: Pair[Annotated[float, Field(ge=0, le=60)]]
    reported: bool


class HeightErrorSettings(ConfigModel):
    share: float | None = Field(ge=0, le=0.9)


class FlyingHeightSettings(ConfigModel):
    range_m: Pair[Annotated[float, Field(ge=5, le=10_000)]]


class Conditions(ConfigModel):
    """The settings of simulated frames. An error limit of `None` omits that field from the telemetry."""

    frame_px: Pair[Annotated[int, Field(ge=32, le=8192)]]
    hfov_deg: float = Field(ge=1, le=150)
    season: SeasonSettings
    sensor: SensorSettings
    heading: HeadingSettings
    tilt: TiltSettings
    height_error: HeightErrorSettings
    flying_height: FlyingHeightSettings


def sample_pose(conditions: Conditions, rng: np.random.Generator) -> tuple[Pose, Telemetry]:
    """Return a random pose above the origin, and the telemetry that the drone reports for it."""
    heading, tilt, height_error = conditions.heading, conditions.tilt, conditions.height_error.share
    # All five numbers are always drawn, so that runs under different conditions share their poses.
    ranges = conditions.flying_height.range_m, heading.range_deg, tilt.range_deg, (-1, 1), (-1, 1)
    height_m, heading_deg, tilt_deg, height_noise, heading_noise = (
        float(rng.uniform(min(bounds), max(bounds))) for bounds in ranges
    )
    pitch_deg = NADIR_PITCH_DEG + tilt_deg
    telemetry = Telemetry(
        None if height_error is None else height_m * (1 + height_noise * height_error),
        None if heading.error_deg is None else (heading_deg + heading_noise * heading.error_deg) % 360,
        pitch_deg if tilt.reported else None,
        0 if tilt.reported else None,
        conditions.hfov_deg,
    )
    return Pose(0, 0, height_m, camera_to_world(heading_deg, pitch_deg)), telemetry


def apply_effects(conditions: Conditions, image: Image, painted_season: str, rng: np.random.Generator) -> Image:
    """Return `image` after the effects of `painted_season`, and those of the lighting and sensor of `conditions`."""
    camera = conditions.sensor
    if names := PAINTED_SEASONS[painted_season] + conditions.season.light + camera.colours:
        image = Augmentation.from_config(**{name: {"p": 1} for name in names}).augment_image(image, rng)
    if camera.blur_px:
        image = cv2.GaussianBlur(image, (0, 0), camera.blur_px)
    if camera.noise_levels:
        noise = camera.noise_levels * rng.standard_normal((*image.shape[:2], 1), np.float32)
        image = np.rint(image + noise).clip(0, 255).astype(np.uint8)
    if camera.jpeg_quality:
        encoded = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, camera.jpeg_quality])[1]
        image = cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)
    return image
