"""Effects that change the illumination: the sun by latitude and date, shadows and haze."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from geoloc.arrays import Array
from geoloc.training.augmentation.masks import estimate_tall_objects, estimate_trees
from geoloc.training.augmentation.operations import apply_box_blur, compute_mean, sweep_mask, to_grey
from geoloc.training.augmentation.random import BatchRandom

CLEAR_SKY_TRANSMITTANCE = np.array([0.90, 0.85, 0.77])
"""Red, green and blue, through one air mass. Blue is scattered most, so a low sun is warm."""
SKYLIGHT = np.array([0.07, 0.09, 0.13])
MIN_SUN_ELEVATION_DEG = 8.0
"""Surveys are not flown under a lower sun."""
MAX_SHADOW_PX = 24


def compute_sun_elevation_deg(latitude_deg: ArrayLike, day_of_year: ArrayLike, solar_hour: ArrayLike = 12) -> Array:
    declination = np.radians(-23.44 * np.cos(2 * np.pi * (np.asarray(day_of_year) + 10) / 365.25))
    latitude, hour_angle = np.radians(np.asarray(latitude_deg)), np.radians(15 * (np.asarray(solar_hour) - 12))
    sine = np.sin(latitude) * np.sin(declination) + np.cos(latitude) * np.cos(declination) * np.cos(hour_angle)
    return np.degrees(np.arcsin(sine))


def compute_sunlight_gain(elevation_deg: ArrayLike, original_elevation_deg: ArrayLike = 55) -> Array:
    """Return the (..., 3) factors that relight an sRGB image for a sun at `elevation_deg`, at the same exposure."""
    return (_compute_irradiance(elevation_deg) / _compute_irradiance(original_elevation_deg)) ** (1 / 2.2)


def _compute_irradiance(elevation_deg: ArrayLike) -> Array:
    sine = np.sin(np.radians(np.maximum(elevation_deg, MIN_SUN_ELEVATION_DEG)))[..., None]
    return sine * CLEAR_SKY_TRANSMITTANCE ** (1 / sine) + SKYLIGHT * np.sqrt(sine)


def change_sunlight(images: Tensor, random: BatchRandom, latitudes_deg: tuple[float, float] = (-60, 60)) -> Tensor:
    """Apply the sun of a random date and hour: lift the image's shadows, cast new ones, and change the colour."""
    latitude_deg, day, hour = (
        random.rng.uniform(low, high, len(images)) for low, high in (latitudes_deg, (0, 365), (9, 15))
    )
    elevation_deg = np.maximum(compute_sun_elevation_deg(latitude_deg, day, hour), MIN_SUN_ELEVATION_DEG)
    sun = np.c_[compute_sunlight_gain(elevation_deg), 1 / np.tan(np.radians(elevation_deg))].astype(np.float32)
    gain, shadow_ratio = torch.from_numpy(sun).to(images.device, non_blocking=True)[..., None, None].split([3, 1], 1)
    grey = apply_box_blur(to_grey(images), 3)
    lifted = images + (0.7 * compute_mean(grey) - grey).relu() * random.draw_uniform(0, 1)
    roofs = estimate_tall_objects(images, random) * random.draw_bernoulli(0.5)
    tall = torch.maximum(estimate_trees(images, random), roofs)
    length_px = (random.draw_uniform(2, 10) * shadow_ratio).clamp_max(MAX_SHADOW_PX)
    shadows = sweep_mask(tall, random.draw_direction() * length_px) * (1 - tall)
    return lifted * (1 - shadows * random.draw_uniform(0.3, 0.7)) * gain


def add_cloud_shadows(images: Tensor, random: BatchRandom) -> Tensor:
    return images * (1 - apply_box_blur(random.draw_blobs(0.1, 0.6), 9) * random.draw_uniform(0.2, 0.55))


def add_haze(images: Tensor, random: BatchRandom) -> Tensor:
    density = (random.draw_uniform(0.1, 0.55) + 0.08 * random.draw_noise(60, 120)).clamp(0, 0.8)
    return images.lerp(random.draw_uniform(150, 230) + random.draw_normal(10, 3), density)
