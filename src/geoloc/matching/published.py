"""Weight loading and tensor conversion for the adapters of third-party matchers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from geoloc.arrays import Points
from geoloc.errors import GeolocError
from geoloc.matching.keypoints import is_inside_mask
from geoloc.matching.matcher import MaskedImage, Matches

SIZE_STEP_PX = 32
"""The coarsest stride of these networks. Images are padded to it, never resized, so coordinates are unchanged."""


@contextmanager
def translate_load_errors(name: str, weights: Path | None, expected: str) -> Iterator[None]:
    """Convert a failure to download or read weights into a `GeolocError` that names the `expected` file."""
    try:
        yield
    except Exception as error:  # Hubs, unpicklers and state dicts each fail in many ways of their own.
        problem = f"{weights} holds no {name} weights" if weights else f"the {name} weights could not be downloaded"
        raise GeolocError(f"{problem} ({type(error).__name__}); point --matcher-weights at {expected}") from error


def read_checkpoint(path: Path) -> dict[str, Any]:
    return torch.load(path, map_location="cpu", weights_only=True)


def to_padded_tensor(
    masked_image: MaskedImage, device: torch.device, grey: bool, min_shape: tuple[int, ...] = (0, 0)
) -> torch.Tensor:
    """Return a (1, channels, h, w) tensor in 0-1. Masked pixels get the mean colour, which gives the weakest edge."""
    rows, columns = masked_image.mask.shape
    shape = -(-np.maximum((rows, columns), min_shape) // SIZE_STEP_PX) * SIZE_STEP_PX
    canvas = np.full((*shape, 3), cv2.mean(masked_image.image, masked_image.mask.astype(np.uint8))[:3], np.uint8)
    np.copyto(canvas[:rows, :columns], masked_image.image, where=masked_image.mask[..., None])
    pixels = cv2.cvtColor(canvas, cv2.COLOR_RGB2GRAY)[..., None] if grey else canvas
    return torch.from_numpy(pixels).to(device).permute(2, 0, 1)[None] / 255


def select_masked_matches(in_view: Points, in_map: Points, view: MaskedImage, patch: MaskedImage) -> Matches:
    """Return the matches whose points lie inside the masks of both `view` and `patch`."""
    kept = is_inside_mask(in_view, view.mask) & is_inside_mask(in_map, patch.mask)
    return Matches(in_view[kept].astype(float), in_map[kept].astype(float))
