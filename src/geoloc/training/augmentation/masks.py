"""Soft masks of land cover, estimated from colour and texture with randomised thresholds."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from geoloc.training.augmentation.operations import (
    apply_box_blur,
    apply_soft_threshold,
    compute_mean,
    compute_quantile,
    compute_std,
    make_pixel_grid,
    subtract_blur,
    to_grey,
)
from geoloc.training.augmentation.random import BatchRandom

ROAD_DIRECTIONS = 12
ROAD_RADIUS = 9
"""Half the length of a straight run that counts as a road, in pixels at half resolution."""


def estimate_roughness(images: Tensor, random: BatchRandom) -> Tensor:
    """Return 0 on fields and roads, and 1 on tree crowns and roofs."""
    grey = to_grey(images)
    detail = apply_box_blur(subtract_blur(grey, 5).abs(), 7) / (apply_box_blur(grey, 7) + 20)
    return apply_soft_threshold(detail - random.draw_uniform(0.035, 0.08), 0.04)


def estimate_vegetation(images: Tensor) -> Tensor:
    """Return 1 where green exceeds red and blue by more than it does over the whole image."""
    excess_green = apply_box_blur(2 * images[:, 1:2] - images[:, :1] - images[:, 2:], 3)
    return apply_soft_threshold(excess_green - compute_mean(excess_green).clamp(2, 12), 10)


def estimate_trees(images: Tensor, random: BatchRandom) -> Tensor:
    """Return 1 on dark, rough pixels."""
    grey = apply_box_blur(to_grey(images), 3)
    dark = apply_soft_threshold(compute_quantile(grey, random.draw_uniform(0.1, 0.45)) - grey, 14)
    return dark * (0.3 + 0.7 * apply_soft_threshold(apply_box_blur(estimate_roughness(images, random), 7) - 0.3, 0.5))


def estimate_roads(images: Tensor, random: BatchRandom) -> Tensor:
    """Return 1 on unsaturated, bright pixels that lie on a straight run of such pixels."""
    red, green, blue = apply_box_blur(images, 3).split(1, 1)
    saturation = (2 * green - red - blue).relu() + 0.7 * (red - blue - compute_mean(red - blue) / 2).abs()
    paved = apply_soft_threshold(compute_quantile(saturation, random.draw_uniform(0.2, 0.45)) - saturation, 4)
    paved = paved * apply_soft_threshold(green - 0.8 * compute_mean(green), 15)
    steps = torch.arange(-ROAD_RADIUS, ROAD_RADIUS + 1.0, device=images.device)
    angles = torch.arange(ROAD_DIRECTIONS, device=images.device).view(-1, 1, 1, 1) * (math.pi / ROAD_DIRECTIONS)
    kernels = (1 - (steps * angles.sin() - steps[:, None] * angles.cos()).abs()).relu()
    kernels = kernels * (steps.hypot(steps[:, None]) < ROAD_RADIUS + 0.5)
    halved = functional.pad(functional.avg_pool2d(paved, 2), (ROAD_RADIUS,) * 4, mode="replicate")
    runs = functional.conv2d(halved, kernels / kernels.sum((2, 3), keepdim=True)).amax(1, keepdim=True)
    on_road = functional.max_pool2d(apply_soft_threshold(runs - 0.8, 0.15), 5, 1, 2)
    return paved * functional.interpolate(on_road, images.shape[2:], mode="bilinear")


def estimate_tall_objects(images: Tensor, random: BatchRandom) -> Tensor:
    """Return 1 on one random segment, which stands for roofs, but never on roads."""
    segment = apply_box_blur(segment_images(images, 5, random)[:, :1], 5)
    return apply_soft_threshold(segment - 0.55, 0.15) * (1 - estimate_roads(images, random))


def segment_images(images: Tensor, segment_count: int, random: BatchRandom) -> Tensor:
    """Return soft assignments (n, segment_count, h, w) to random seed pixels, by colour, texture and distance."""
    smooth = apply_box_blur(images, int(random.rng.choice([3, 3, 5])))
    smooth = smooth / (3 * compute_std(smooth - compute_mean(smooth)) ** 2 + 60).sqrt()
    grey = smooth.mean(1, keepdim=True)
    chroma = (smooth - grey) * random.draw_uniform(1, 5)
    position = torch.stack(torch.broadcast_tensors(*make_pixel_grid(images))) * (2 / max(images.shape[2:]))
    texture = apply_box_blur(estimate_roughness(images, random), 5) * random.draw_uniform(0, 1.2)
    features = torch.cat([1.7 * grey, chroma, texture, position * random.draw_uniform(-0.5, 0.7).relu()], 1).flatten(2)
    seed_indices = random.draw_uniform(0, features.shape[2] - 1, segment_count).long().view(len(images), 1, -1)
    seeds = features.gather(2, seed_indices.expand(-1, features.shape[1], -1)).transpose(1, 2)
    logits = torch.baddbmm(-seeds.square().sum(2, keepdim=True), 2 * seeds, features)
    return (logits * random.draw_uniform(3, 12)[..., 0]).softmax(1).unflatten(2, images.shape[2:])
