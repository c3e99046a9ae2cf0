"""Compositing of flat layers into a photo-like image. The constants were tuned visually."""

from dataclasses import dataclass

import cv2
import numpy as np

from geoloc.arrays import Array, Image
from geoloc.geometry.grid import Grid
from geoloc.synthetic.noise import render_fractal_noise
from geoloc.synthetic.seasons import Season

# Foliage is displaced by up to this distance, so a border of this width is invalid.
MAX_DISPLACEMENT_M = 2.5
# The fraction of red, green and blue that a shadow removes. Skylight makes it blue.
SHADOW_LOSS = (0.55, 0.51, 0.44)
# Drier ground is brighter, and more so in red.
DRYNESS_GAIN = (0.13, 0.095, 0.1)


@dataclass(frozen=True)
class Layers:
    """The uint8 canvases of one window."""

    ground: Array
    """RGB, with the strength of the grain as a fourth channel."""
    roofs: Array
    """Premultiplied RGBA."""
    crowns: Array
    """Premultiplied RGBA."""
    building_shadows: Array
    tree_shadows: Array


def composite_layers(layers: Layers, grid: Grid, seed: int, season: Season) -> Image:
    """Composite `layers` into an RGB image, adding grain, stains and irregular foliage."""
    grain = render_fractal_noise(grid, seed, "grain", 0.125, [0.8, 0.7, 0.6, 0.6, 0.5, 0.4])
    soil = render_fractal_noise(grid, seed, "soil", 2, [0.25, 0.5, 0.7, 0.8, 0.8, 0.8])
    dryness = soil + render_fractal_noise(grid, seed, season.name, 4, [0.2, 0.4, 0.6])
    dryness += 2.5 * (soil - 0.55).clip(0, 0.25)  # Worn patches, which stay from season to season.
    crowns, tree_shadows, leaf_noise = _displace_foliage(layers, grid, seed)

    *colors, roughness = cv2.split(layers.ground)
    snow_free_fraction = 1 - season.snow_fraction
    texture = 1 + grain * roughness * np.float32(0.3 / 255 * snow_free_fraction)
    dryness *= np.minimum(roughness, 60) * np.float32(snow_free_fraction / 60)
    *roof_colors, roof_alpha = cv2.split(layers.roofs)
    *crown_colors, crown_alpha = cv2.split(crowns)
    gap_factor = _compute_gap_factor(crown_alpha, leaf_noise)
    shadows = np.maximum(
        _to_fraction(layers.building_shadows),
        _to_fraction(tree_shadows) * _compute_gap_factor(tree_shadows, leaf_noise),
    )
    roof_transmittance, crown_transmittance = 1 - _to_fraction(roof_alpha), 1 - _to_fraction(crown_alpha) * gap_factor
    stains, foliage = 1 + 0.05 * grain, (1 + 0.1 * grain + 0.22 * leaf_noise) * gap_factor
    bands = []
    for color, roof, crown, loss, gain in zip(
        colors, roof_colors, crown_colors, SHADOW_LOSS, DRYNESS_GAIN, strict=True
    ):
        lit = color * (texture + gain * dryness) * (1 - loss * shadows)
        bands.append(
            cv2.convertScaleAbs((lit * roof_transmittance + roof * stains) * crown_transmittance + crown * foliage)
        )
    return cv2.merge(bands)


def _displace_foliage(layers: Layers, grid: Grid, seed: int) -> tuple[Array, Array, Array]:
    """Return the tree crowns and their shadows displaced by noise, and the noise field of the leaves."""
    east, south = (render_fractal_noise(grid, seed, axis, 0.25, [0.3, 0.45, 0.7, 0.8]) for axis in ("east", "south"))
    columns, rows = np.arange(grid.width, dtype=np.float32), np.arange(grid.height, dtype=np.float32)
    displaced = columns + east / grid.resolution_m, rows[:, None] + south / grid.resolution_m
    crowns, shadows = (cv2.remap(layer, *displaced, cv2.INTER_LINEAR) for layer in (layers.crowns, layers.tree_shadows))
    return crowns, shadows, render_fractal_noise(grid, seed, "leaves", 0.25, [0.9, 0.8, 0.6, 0.3])


def _compute_gap_factor(alpha: Array, leaf_noise: Array) -> Array:
    """Return a factor that breaks a translucent crown into twigs and gaps, and is 1 where `alpha` is opaque."""
    return 1 - (1 - _to_fraction(alpha)) * (2 * leaf_noise).clip(-1, 1)


def _to_fraction(layer: Array) -> Array:
    return layer * np.float32(1 / 255)
