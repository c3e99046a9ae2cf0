"""Effects that change the land cover, or show its three-dimensional structure."""

import torch
from torch import Tensor
from torch.nn import functional

from geoloc.training.augmentation.masks import (
    estimate_roads,
    estimate_roughness,
    estimate_tall_objects,
    estimate_trees,
    estimate_vegetation,
    segment_images,
)
from geoloc.training.augmentation.operations import (
    apply_box_blur,
    apply_soft_threshold,
    compute_mean,
    compute_std,
    displace_pixels,
    make_pixel_grid,
    shuffle_batch,
    subtract_blur,
    sweep_mask,
    to_grey,
)
from geoloc.training.augmentation.random import BatchRandom

SEGMENT_COUNT = 6


def regrow_vegetation(images: Tensor, random: BatchRandom) -> Tensor:
    """Distort vegetation locally, so that crowns keep their position but not their shape."""
    distorted = displace_pixels(images, random.draw_noise(3, 7, 2) * random.draw_uniform(0.7, 3))
    return images.lerp(distorted, apply_box_blur(estimate_vegetation(images), 5))


def drop_leaves(images: Tensor, random: BatchRandom) -> Tensor:
    """Turn vegetation brown, and replace crowns with the finer grain of bare branches."""
    grey = to_grey(images)
    branches = (
        apply_box_blur(grey, 5) + random.draw_noise(1.2, 3) * random.draw_uniform(3, 12) + random.draw_uniform(0, 45)
    )
    brown = torch.cat([random.draw_uniform(*limits) for limits in ((1, 1.25), (1, 1), (0.7, 1))], 1)
    bare = grey.lerp(branches, estimate_roughness(images, random)) * brown
    return images.lerp(bare, estimate_vegetation(images) * random.draw_uniform(0.6, 1))


def recolour_segments(images: Tensor, random: BatchRandom) -> Tensor:
    """Give each segment its own colour, contrast and unrelated texture, so that only the outlines are preserved."""
    weights = segment_images(images, SEGMENT_COUNT, random).flatten(2)
    means = images.flatten(2) @ weights.transpose(1, 2) / (weights.sum(2)[:, None] + 1)
    uniform = random.draw_uniform(0, 1, 6 * SEGMENT_COUNT).view(len(images), 6, SEGMENT_COUNT)
    contrast, brightness, colour, texture = uniform.split([1, 1, 3, 1], 1)
    contrast = (1.5 * contrast).clamp(0.1, 1)
    strength = ((compute_std(images) + 6) * random.draw_uniform(1, 4))[..., 0]
    offsets = means * (1 - contrast) + (brightness - 0.5 + 0.4 * (colour - 0.5)) * strength
    parameters = torch.cat([offsets, contrast, (2 * texture - 1).relu()], 1) @ weights
    offset, gain, texture_gain = parameters.unflatten(2, images.shape[2:]).split([3, 1, 1], 1)
    return images * gain + offset + texture_gain * _copy_texture(images)


def change_crops(images: Tensor, random: BatchRandom) -> Tensor:
    """Recolour open ground only, and add furrows to part of it."""
    x, y = make_pixel_grid(images)
    waves = (random.draw_normal(0.7) * x + random.draw_normal(0.7) * y).sin() * random.draw_uniform(0, 1)
    furrows = apply_soft_threshold(waves + 0.5 * random.draw_noise(8, 16), 2) * segment_images(images, 3, random)[:, :1]
    crops = recolour_segments(images, random) * (1 - furrows * random.draw_uniform(0, 0.25))
    return images.lerp(crops, 1 - 0.8 * estimate_roughness(images, random))


def add_snow(images: Tensor, random: BatchRandom) -> Tensor:
    """Turn open ground and roofs white. Trees, walls and cleared roads stay dark, and cast long shadows."""
    grey = to_grey(images)
    branches = apply_soft_threshold(random.draw_noise(1.5, 3.5) + random.draw_uniform(0.3, 2), 1.5)
    trees, smooth = estimate_trees(images, random) * branches, apply_box_blur(grey, 3)
    gradient = functional.max_pool2d(smooth, 3, 1, 1) + functional.max_pool2d(-smooth, 3, 1, 1)
    walls = apply_soft_threshold(gradient / (compute_std(grey) + 8) - random.draw_uniform(0.6, 1.8), 0.5)
    walls, sun = walls * apply_soft_threshold(random.draw_noise(3, 9) + 0.3, 1), random.draw_direction()
    tree_shadows = sweep_mask(trees, sun * (2 + 22 * random.draw_uniform(0, 1) ** 2))
    shadows = torch.maximum(tree_shadows, sweep_mask(walls, sun * random.draw_uniform(0, 5)))
    relief = subtract_blur(grey, 7) * random.draw_uniform(0.03, 0.6) * (0.3 + estimate_roughness(images, random))
    tracks = _copy_texture(images) * random.draw_uniform(0, 0.4)
    white = random.draw_uniform(175, 255) + relief + tracks + random.draw_uniform(0, 5) * random.draw_noise(3, 20)
    roads = estimate_roads(images, random) * random.draw_blobs(0.5, 1.3) * random.draw_bernoulli(0.8)
    winter = white.lerp(random.draw_uniform(35, 120) + relief, roads) * (1 - random.draw_uniform(0.3, 0.8) * shadows)
    winter = winter.lerp(random.draw_uniform(0.4, 1.3) * grey, trees)
    return images.lerp(winter * (1 + random.draw_normal(0.012, 3)), random.draw_blobs(0.6, 1.8))


def add_debris(images: Tensor, random: BatchRandom) -> Tensor:
    """Replace blobs of ground, other than roads, with debris or with unrelated ground."""
    specks = random.draw_noise(1.3, 4) ** 3 * random.draw_uniform(-6, 12).relu()
    unrelated = shuffle_batch(images - compute_mean(images)) + compute_mean(images)
    replacement = torch.where(random.draw_bernoulli(0.5), apply_box_blur(images, 9), unrelated) + specks
    return images.lerp(replacement, random.draw_blobs(0.1, 0.7) * (1 - estimate_roads(images, random)))


def add_flood(images: Tensor, random: BatchRandom) -> Tensor:
    """Cover part of the open ground with muddy water."""
    brightness = random.draw_uniform(50, 150) + random.draw_noise(1.2, 2) * random.draw_uniform(0, 8)
    flooded = random.draw_blobs(0.15, 0.6) * (1 - estimate_roughness(images, random))
    return images.lerp(brightness * (1 + random.draw_normal(0.12, 3)), flooded)


def add_parallax(images: Tensor, random: BatchRandom) -> Tensor:
    """Displace the ground in one direction, in proportion to a random height field."""
    return displace_pixels(images, random.draw_noise(14, 40) * random.draw_normal(1.5, 2))


def extrude_objects(images: Tensor, random: BatchRandom) -> Tensor:
    """Displace roofs and trees as an oblique view does, and paint the walls that become visible."""
    trees = apply_box_blur(estimate_trees(images, random), 3) * random.draw_bernoulli(0.5)
    tall = torch.maximum(estimate_tall_objects(images, random), trees)
    offset_px = random.draw_direction() * random.draw_uniform(2, 12)
    walls = images.lerp(random.draw_uniform(50, 220) + 25 * random.draw_noise(2, 3), random.draw_uniform(0.1, 1))
    with_walls = images.lerp(walls, sweep_mask(tall, offset_px))
    return with_walls.lerp(displace_pixels(images, offset_px), displace_pixels(tall, offset_px))


def _copy_texture(images: Tensor) -> Tensor:
    """Return the fine grey detail of another image of the batch."""
    return subtract_blur(to_grey(shuffle_batch(images)), 5).clamp(-25, 25)
