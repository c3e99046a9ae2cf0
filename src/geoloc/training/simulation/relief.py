"""A random height field for aerial imagery, and its rendering with parallax, occlusion and walls."""

import cv2
import numpy as np

from geoloc.arrays import Array, Image, Mask, Points

OBJECT_SIGMAS_PX = 2, 14
"""Roofs and tree crowns are taken to be the extrema of the difference of these two Gaussians."""
OBJECT_FRACTION_RANGE = 0.1, 0.35
OBJECT_HEIGHT_RANGE_M = 3, 14
MAX_OBJECT_ASPECT = 1.2
"""The maximum ratio of an object's height to its width, so that a car does not become a tower."""
MAX_OBJECT_HEIGHT_FRACTION, MAX_TERRAIN_SIGMA_FRACTION = 0.35, 0.06
"""Both are fractions of the flying height, so that the camera is always above the surface."""
TERRAIN_GRAIN_PX = 120
LAYER_COUNT = 48
"""Rays are tested against the height field at this many heights."""
WALL_DEPTH_LAYERS = 2.5
"""A ray that first meets the surface this many layers below its top has entered through a wall."""
WALL_BRIGHTNESS_RANGE = 0.45, 1.1


def draw_height_field(image: Image, resolution_m: float, flying_height_m: float, rng: np.random.Generator) -> Array:
    """Return a height in metres for each pixel of `image`: smooth terrain, plus an extrusion of its distinct blobs."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    fine, coarse = (cv2.GaussianBlur(grey, (0, 0), sigma_px) for sigma_px in OBJECT_SIGMAS_PX)
    contrast = np.abs(fine - coarse)
    is_object = contrast > np.quantile(contrast, 1 - rng.uniform(*OBJECT_FRACTION_RANGE))
    count, labels, statistics, _ = cv2.connectedComponentsWithStats(cv2.medianBlur(is_object.astype(np.uint8), 7))
    widths_m = np.sqrt(statistics[:, cv2.CC_STAT_AREA]) * resolution_m
    max_heights_m = np.minimum(MAX_OBJECT_ASPECT * widths_m, MAX_OBJECT_HEIGHT_FRACTION * flying_height_m)
    object_heights_m = np.minimum(rng.uniform(*OBJECT_HEIGHT_RANGE_M, count), max_heights_m)
    object_heights_m[0] = 0  # The background.
    noise = rng.standard_normal([side // TERRAIN_GRAIN_PX + 2 for side in grey.shape])
    terrain = cv2.resize(noise, grey.shape[::-1], interpolation=cv2.INTER_CUBIC)
    terrain_m = terrain * rng.uniform(0, MAX_TERRAIN_SIGMA_FRACTION) * flying_height_m
    return (terrain_m + object_heights_m[labels]).astype(np.float32)


def intersect_height_field(
    heights_m: Array, on_plane_px: Points, nadir_px: Points, flying_height_m: float
) -> tuple[Points, Mask]:
    """Return the pixel of `heights_m` that each ray meets first, and whether it meets a wall there.

    The rays go from `flying_height_m` above `nadir_px` to `on_plane_px`, which is (rows, columns, 2), at height 0.
    """
    layers_m = np.linspace(heights_m.max(), heights_m.min(), LAYER_COUNT).tolist()
    shift_px_per_m = ((nadir_px - on_plane_px) / flying_height_m).astype(np.float32)
    hit_heights_m = np.full(on_plane_px.shape[:2], layers_m[-1], np.float32)
    surface_m = hit_heights_m.copy()
    for layer_m in reversed(layers_m):  # Higher layers overwrite the lower ones that they occlude.
        # Interpolation would turn each wall into a ramp.
        sampled_m = sample_pixels(heights_m, on_plane_px + layer_m * shift_px_per_m, cv2.INTER_NEAREST)
        is_hit = sampled_m >= layer_m
        np.copyto(hit_heights_m, layer_m, where=is_hit)
        np.copyto(surface_m, sampled_m, where=is_hit)
    # Except on a wall, the surface lies between two layers, and rounding it down would shear the image into terraces.
    is_wall = surface_m - hit_heights_m > WALL_DEPTH_LAYERS * (layers_m[0] - layers_m[1])
    hit_heights_m = np.where(is_wall, hit_heights_m, surface_m)
    return on_plane_px + hit_heights_m[..., None] * shift_px_per_m, is_wall


def render_surface(image: Image, points_px: Points, is_wall: Mask, rng: np.random.Generator) -> Image:
    """Return `image` at `points_px`. A wall has the colour of its top edge, at a random brightness."""
    gains = np.where(is_wall, rng.uniform(*WALL_BRIGHTNESS_RANGE), 1)
    return (sample_pixels(image, points_px) * gains[..., None]).clip(0, 255).astype(np.uint8)


def sample_pixels(image: Array, points_px: Points, interpolation: int = cv2.INTER_LINEAR) -> Array:
    """Return the samples of `image`, or its mean beyond its border, at the (rows, columns, 2) `points_px`."""
    # A reflected border would show the true map in a mirrored frame, which is labelled as off the map.
    points_px = points_px.astype(np.float32, copy=False)
    return cv2.remap(image, points_px, None, interpolation, borderValue=cv2.mean(image))
