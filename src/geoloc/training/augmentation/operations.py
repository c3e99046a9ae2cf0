"""Deterministic operations on batches of images: float (n, channels, h, w), from 0 to 255."""

import cv2
import kornia
import torch
from torch import Tensor
from torch.nn import functional


def to_grey(images: Tensor) -> Tensor:
    return kornia.color.rgb_to_grayscale(images)


def apply_box_blur(images: Tensor, size_px: int) -> Tensor:
    """Return the mean over a square window of `size_px`, which must be odd."""
    if not images.is_cpu:
        return functional.avg_pool2d(images, size_px, 1, size_px // 2, count_include_pad=False)
    # On a CPU, both kornia's convolution and pooling are several times slower than OpenCV with so few channels.
    blurred = images.new_empty(images.shape)
    for plane, output in zip(images.flatten(0, 1).numpy(), blurred.flatten(0, 1).numpy(), strict=True):
        cv2.blur(plane, (size_px, size_px), output, borderType=cv2.BORDER_REPLICATE)
    return blurred


def subtract_blur(images: Tensor, size_px: int) -> Tensor:
    """Return the detail that is finer than `size_px`."""
    return images - apply_box_blur(images, size_px)


def compute_mean(images: Tensor) -> Tensor:
    """Return the mean of each channel of each image, as (n, channels, 1, 1)."""
    return images.mean((2, 3), keepdim=True)


def compute_std(images: Tensor) -> Tensor:
    """Return the standard deviation of each image over all its channels, as (n, 1, 1, 1)."""
    deviations = images - images.mean((1, 2, 3), keepdim=True)  # `Tensor.std` is not vectorised on a CPU.
    return deviations.square_().mean((1, 2, 3), keepdim=True).sqrt()


def compute_quantile(values: Tensor, fraction: Tensor) -> Tensor:
    """Return each image's quantile at its own `fraction`, estimated from every fourth row and column."""
    ordered = values[..., ::4, ::4].flatten(1).sort(1).values
    return ordered.gather(1, (fraction.flatten(1).clamp(0, 1) * (ordered.shape[1] - 1)).long())[..., None, None]


def apply_soft_threshold(values: Tensor, width: float) -> Tensor:
    """Return a ramp from 0 to 1 over `width`, centred on zero."""
    return (values / width + 0.5).clamp_(0, 1)


def shuffle_batch(images: Tensor) -> Tensor:
    """Return another image for each image, rotated by 180°, as a source of unrelated texture."""
    return images.roll(1, 0).flip(2, 3)


def make_pixel_grid(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the x and y of the pixels' centres, which broadcast to (h, w)."""
    y, x = (torch.arange(side, device=images.device) + 0.5 for side in images.shape[2:])
    return x, y[:, None]


def displace_pixels(images: Tensor, offsets_px: Tensor) -> Tensor:
    """Move the content by `offsets_px`, which broadcasts to (n, 2, h, w)."""
    x, y = make_pixel_grid(images)
    columns, rows = (x - offsets_px[:, 0]) * (2 / len(x)) - 1, (y - offsets_px[:, 1]) * (2 / len(y)) - 1
    grid = torch.stack(torch.broadcast_tensors(columns, rows), 3)
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def sweep_mask(mask: Tensor, offset_px: Tensor) -> Tensor:
    """Return the union of the positions that `mask` takes as it moves by `offset_px`."""
    for fraction in (1 / 7, 2 / 7, 4 / 7):
        mask = torch.maximum(mask, displace_pixels(mask, fraction * offset_px))
    return mask
