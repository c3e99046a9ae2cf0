"""Downscaling and JPEG coding of the images that outputs keep."""

import math

import cv2
import numpy as np

from geoloc.arrays import Array, Image


def downscale_image(image: Array, max_side_px: float) -> Array:
    """Return `image`, downscaled if its longer side exceeds `max_side_px`."""
    if (scale := max_side_px / max(image.shape[:2])) >= 1:
        return image
    return cv2.resize(image, [max(round(side * scale), 1) for side in image.shape[1::-1]], interpolation=cv2.INTER_AREA)


def compute_side_for_budget(budget_px: float, image_count: int, min_side_px: int, max_side_px: int) -> int:
    """Return the longer side at which `image_count` 4:3 images total `budget_px` pixels, clamped to the limits."""
    return min(max(round(math.sqrt(budget_px / image_count * 4 / 3)), min_side_px), max_side_px)


def encode_jpeg(image: Image, quality: int = 92) -> bytes:
    return bytes(cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])[1])


def decode_jpeg(jpeg: bytes) -> Image:
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)
