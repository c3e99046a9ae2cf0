"""Seeded random parameters and random fields for a batch of images."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from geoloc.training.augmentation.operations import apply_soft_threshold, compute_quantile


class BatchRandom:
    """Draws a value for each of `images`, on their device. Values have the shape (n, channels, 1, 1)."""

    def __init__(self, images: Tensor, rng: np.random.Generator) -> None:
        self.rng, self.count, self.size = rng, len(images), images.shape[2:]
        self._generator = torch.Generator(images.device).manual_seed(int(rng.integers(2**63)))

    def draw_gaussian(self, *shape: int) -> Tensor:
        """Return standard normal values of the shape (n, *shape)."""
        return torch.randn(self.count, *shape, generator=self._generator, device=self._generator.device)

    def draw_normal(self, std: float, channels: int = 1) -> Tensor:
        return self.draw_gaussian(channels, 1, 1) * std

    def draw_uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        values = torch.empty(self.count, channels, 1, 1, device=self._generator.device)
        return values.uniform_(low, high, generator=self._generator)

    def draw_bernoulli(self, probability: float) -> Tensor:
        return self.draw_uniform(0, 1) < probability

    def draw_direction(self) -> Tensor:
        """Return unit vectors, with x and y as the two channels."""
        angle = self.draw_uniform(0, 2 * math.pi)
        return torch.cat([angle.cos(), angle.sin()], 1)

    def draw_noise(self, min_grain_px: float, max_grain_px: float, channels: int = 1) -> Tensor:
        """Return smooth noise at the images' size, with a standard deviation near 1. The batch shares the grain."""
        grain_px = self.rng.uniform(min_grain_px, max_grain_px)
        coarse = self.draw_gaussian(channels, *(int(side / grain_px) + 2 for side in self.size))
        # CUDA's bicubic kernel loops over the batch in each thread, so a large batch would leave the GPU idle.
        return 1.3 * functional.interpolate(coarse, self.size, mode="bilinear")

    def draw_blobs(self, min_fraction: float, max_fraction: float) -> Tensor:
        """Return a soft mask of irregular blobs that covers a random fraction of each image."""
        field = self.draw_noise(30, 110) + 0.25 * self.draw_noise(12, 25) + 0.12 * self.draw_noise(5, 9)
        return apply_soft_threshold(
            field - compute_quantile(field, 1 - self.draw_uniform(min_fraction, max_fraction)), 0.1
        )
