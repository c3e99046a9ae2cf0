"""Simulated frames of a piece of ground: a random pose, relief, appearance and telemetry."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from geoloc.arrays import Image, Matrix, Points
from geoloc.frame import Frame, Telemetry
from geoloc.geometry.camera import NADIR_PITCH_DEG, Pose, camera_to_world, unit_to_rays
from geoloc.geometry.homography import apply, build_translation, unit_to_pixels
from geoloc.training.augmentation.pipeline import Augmentation
from geoloc.training.augmentation.random import BatchRandom
from geoloc.training.simulation.relief import draw_height_field, intersect_height_field, render_surface

SITE_PX, RESOLUTION_M = 288, 0.5
"""Each site is resized to this, regardless of its true resolution."""
FRAME_SIZE, HFOV_DEG = (384, 272), 70
WIDTH_RANGE_M = (45, 150)
"""The width of the ground at the frame's centre. Looking straight down, these are heights of 32 to 107 m."""
OBLIQUE_PROBABILITY, OBLIQUE_PITCH_RANGE_DEG = 0.45, (-65, -35)
MAX_PITCH_DEG = -30
"""Up to this pitch, the frame's top edge is below the horizon."""
NADIR_MARGIN_PX, OBLIQUE_MARGIN_PX = SITE_PX // 6, SITE_PX // 2
"""A frame is rendered from this much of the neighbouring sites. Farther ground has their mean colour."""
RELIEF_PROBABILITY = 0.75


@dataclass(frozen=True)
class SimulatedFrame:
    """A frame, and its true geometry in the pixels of the site at which it looks."""

    frame: Frame
    unit_to_site: Matrix
    """The homography of the plane at height 0."""
    parallax_px: Points
    """(rows, columns, 2): the offset from each pixel's point on that plane to the point that it shows."""


def simulate_site_frame(
    neighbourhood: Image, unrelated: Image, augmentation: Augmentation, rng: np.random.Generator
) -> SimulatedFrame:
    """Return a frame from a random pose of the central site of `neighbourhood`, which is a mosaic of 3 × 3 sites.

    Changed ground is taken from `unrelated`, a mosaic of the same size that must show nothing of the map.
    """
    is_oblique = rng.random() < OBLIQUE_PROBABILITY
    heading_deg = rng.uniform(0, 360)
    pitch_deg = rng.uniform(*OBLIQUE_PITCH_RANGE_DEG) if is_oblique else NADIR_PITCH_DEG
    width_m = math.exp(rng.uniform(*np.log(WIDTH_RANGE_M)))
    height_m = width_m / 2 / math.tan(math.radians(HFOV_DEG / 2)) * math.sin(math.radians(-pitch_deg))
    rotation = camera_to_world(heading_deg, min(pitch_deg + rng.normal(0, 3), MAX_PITCH_DEG), rng.normal(0, 2))
    rays_to_site = np.diag([1, -1, RESOLUTION_M]) @ Pose(0, 0, height_m, rotation).rays_to_plane
    unit_to_site = rays_to_site @ unit_to_rays(HFOV_DEG, np.divide(*FRAME_SIZE))
    centre_px = apply(unit_to_site, np.array([0.5, 0.6 if is_oblique else 0.5]))
    nadir_px = rng.normal(SITE_PX / 2, SITE_PX / 16, 2) - centre_px
    unit_to_site = build_translation(*nadir_px) @ unit_to_site

    margin_px = OBLIQUE_MARGIN_PX if is_oblique else NADIR_MARGIN_PX
    window = slice(SITE_PX - margin_px, 2 * SITE_PX + margin_px)
    ground = neighbourhood[window, window]
    frame_px = np.indices(FRAME_SIZE).T
    on_plane_px = apply(unit_to_site @ np.linalg.inv(unit_to_pixels(*FRAME_SIZE)), frame_px) + margin_px
    on_plane_px = on_plane_px.astype(np.float32, order="C")
    points_px, is_wall = on_plane_px, np.zeros(frame_px.shape[:2], bool)
    if rng.random() < RELIEF_PROBABILITY:
        heights_m = draw_height_field(ground, RESOLUTION_M, height_m, rng)
        points_px, is_wall = intersect_height_field(heights_m, on_plane_px, nadir_px + margin_px, height_m)
    replace_ground = partial(_replace_ground, unrelated[window, window])
    ground = Augmentation({"new_ground": (replace_ground, 1), **augmentation.steps}).augment_image(ground, rng)

    telemetry = Telemetry(height_m * rng.lognormal(0, 0.08), heading_deg + rng.normal(0, 6), pitch_deg, 0, HFOV_DEG)
    frame = Frame(render_surface(ground, points_px, is_wall, rng), _corrupt_telemetry(telemetry, rng))
    return SimulatedFrame(frame, unit_to_site, points_px - on_plane_px)


def _replace_ground(unrelated: Image, images: Tensor, random: BatchRandom) -> Tensor:
    """Replace blobs with `unrelated` ground and attenuate the rest, as real changes exceed the augmentation's."""
    fraction = 0.8 * random.rng.random() ** 3
    weight = random.draw_blobs(fraction, fraction).maximum(random.draw_uniform(-0.3, 0.55))
    return images.lerp(torch.tensor(unrelated).permute(2, 0, 1).float(), weight)


def _corrupt_telemetry(telemetry: Telemetry, rng: np.random.Generator) -> Telemetry:
    """With probability 1/3, drop or randomise fields of `telemetry`; otherwise return it unchanged."""
    changes: list[dict[str, float | None]] = [
        {"heading_deg": None},
        {"heading_deg": rng.uniform(0, 360)},
        {"height_m": (telemetry.height_m or 1) * 4 ** rng.uniform(-1, 1)},
        {"heading_deg": None, "height_m": None, "pitch_deg": None},
    ]
    return replace(telemetry, **changes[rng.integers(len(changes))]) if rng.random() < 1 / 3 else telemetry
