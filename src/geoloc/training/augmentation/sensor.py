"""Effects that change the sensor: its spectral response, optics, noise and compression."""

import kornia
import torch
from torch import Tensor
from torch.nn import functional

from geoloc.training.augmentation.masks import estimate_vegetation
from geoloc.training.augmentation.operations import apply_box_blur, compute_mean, compute_std, subtract_blur, to_grey
from geoloc.training.augmentation.random import BatchRandom

type Limits = tuple[float, float]

HIDDEN_UNITS = 8


def apply_random_network(images: Tensor, random: BatchRandom) -> Tensor:
    """Blend in a random two-layer network of local colour and texture, which stands for an unknown sensor or season."""
    mean, std = compute_mean(images), compute_std(images) + 3
    pixels = (images - mean) / std
    grey, smooth = pixels.mean(1, keepdim=True), apply_box_blur(pixels, 3)
    gradient = subtract_blur(grey, 3).abs() * random.draw_uniform(0, 4)
    chroma = (smooth - smooth.mean(1, keepdim=True)) * 3
    features = torch.cat([grey, chroma, gradient, apply_box_blur(gradient, 5), torch.ones_like(grey)], 1).flatten(2)
    hidden = functional.leaky_relu(random.draw_gaussian(HIDDEN_UNITS, features.shape[1]) @ features, 0.1)
    output_weights = random.draw_gaussian(1, HIDDEN_UNITS) + 0.3 * random.draw_gaussian(3, HIDDEN_UNITS)
    output = (output_weights @ hidden).view(images.shape)
    mixed = pixels.lerp((output - compute_mean(output)) / (compute_std(output) + 1e-3), random.draw_uniform(0.25, 1))
    return mixed * (std / (compute_std(mixed) + 1e-3)) + mean


def change_colour_response(images: Tensor, random: BatchRandom) -> Tensor:
    """Randomise the saturation, the crosstalk between channels, the gamma, the contrast and the brightness."""
    saturation = random.draw_uniform(0.3, 1.7)[..., 0]
    mixing = saturation * torch.eye(3, device=images.device) + (1 - saturation) / 3 + 0.05 * random.draw_gaussian(3, 3)
    tones = (mixing / 255 @ images.flatten(2)).view(images.shape).clamp(1e-4, 1) ** random.draw_normal(0.3).exp()
    return (255 * tones - 110) * random.draw_normal(0.3).exp() + 110 + random.draw_normal(12)


def simulate_colour_infrared(images: Tensor, random: BatchRandom) -> Tensor:
    """Return infrared, red and green as the three channels. The infrared is estimated from the excess of green."""
    red, green, blue = images.split(1, 1)
    return torch.cat([green + (2 * green - red - blue) * random.draw_uniform(1, 1.5), red, green], 1)


def select_band(images: Tensor, random: BatchRandom) -> Tensor:
    """Return one band as grey: a random mix of the channels, sometimes with bright vegetation as in near infrared."""
    band = (images * random.draw_normal(1, 3).softmax(1)).sum(1, keepdim=True)
    return (band + estimate_vegetation(images) * random.draw_uniform(-90, 90).relu()).expand_as(images)


def convert_to_grey(images: Tensor, random: BatchRandom) -> Tensor:
    return to_grey(images).expand_as(images)


def invert_band(images: Tensor, random: BatchRandom) -> Tensor:
    """Return the negative of one band, as thermal imagery often is."""
    return 255 - select_band(images, random)


def smear_images(images: Tensor, random: BatchRandom) -> Tensor:
    """Blur in one direction, as in the far part of a rectified oblique view."""
    angle_deg = random.draw_uniform(0, 180).flatten()
    smeared = kornia.filters.motion_blur(images, 5, angle_deg, torch.zeros_like(angle_deg), "replicate", "bilinear")
    return images.lerp(smeared, random.draw_uniform(0.5, 1))


def reduce_resolution(images: Tensor, random: BatchRandom, scale_range: Limits = (0.4, 0.9)) -> Tensor:
    """Downsample by a factor in `scale_range`, which the batch shares, and upsample again."""
    scale = random.rng.uniform(*scale_range)
    return functional.interpolate(
        functional.interpolate(images, scale_factor=scale, mode="area"), images.shape[2:], mode="bilinear"
    )


def blur_images(images: Tensor, random: BatchRandom, sigma_limit: Limits = (0.4, 1.3)) -> Tensor:
    return kornia.filters.gaussian_blur2d(images, 7, random.draw_uniform(*sigma_limit).view(-1, 1).expand(-1, 2))


def sharpen_images(images: Tensor, random: BatchRandom) -> Tensor:
    """Apply an unsharp mask, as cameras and map vendors do."""
    return kornia.filters.unsharp_mask(images, 5, random.draw_uniform(0.6, 2).view(-1, 1).expand(-1, 2))


def add_noise(images: Tensor, random: BatchRandom, std_range: Limits = (0.004, 0.025)) -> Tensor:
    """Add grey Gaussian noise. `std_range` is a fraction of the full scale."""
    return images + random.draw_gaussian(1, *images.shape[2:]) * (255 * random.draw_uniform(*std_range))


def compress_jpeg(images: Tensor, random: BatchRandom, quality_range: Limits = (35, 90)) -> Tensor:
    return 255 * kornia.enhance.jpeg_codec_differentiable(images / 255, random.draw_uniform(*quality_range).flatten())
