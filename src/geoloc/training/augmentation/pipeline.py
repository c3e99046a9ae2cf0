"""The chain of effects that conf/augment/ configures."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

import albumentations
import numpy as np
import torch
from torch import Tensor

from geoloc.arrays import Image
from geoloc.errors import GeolocError
from geoloc.training.augmentation import cover, light, sensor
from geoloc.training.augmentation.random import BatchRandom

type Effect = Callable[[Tensor, BatchRandom], Tensor]

EFFECTS: dict[str, Effect] = {
    "regrowth": cover.regrow_vegetation,
    "crop_change": cover.change_crops,
    "leaf_off": cover.drop_leaves,
    "repaint": cover.recolour_segments,
    "clutter": cover.add_debris,
    "flood": cover.add_flood,
    "snow": cover.add_snow,
    "lean": cover.add_parallax,
    "leaning_walls": cover.extrude_objects,
    "seasonal_light": light.change_sunlight,
    "cloud_shadows": light.add_cloud_shadows,
    "haze": light.add_haze,
    "random_network": sensor.apply_random_network,
    "false_colour": sensor.simulate_colour_infrared,
    "single_band": sensor.select_band,
    "inverted": sensor.invert_band,
    "stretched_distance": sensor.smear_images,
    "colour_response": sensor.change_colour_response,
    "grey": sensor.convert_to_grey,
    "resolution": sensor.reduce_resolution,
    "blur": sensor.blur_images,
    "sharpen": sensor.sharpen_images,
    "noise": sensor.add_noise,
    "jpeg": sensor.compress_jpeg,
}
"""By their keys under `augment.appearance`."""


@dataclass(frozen=True)
class Augmentation:
    """Effects in their order, each with the probability that it is applied to an image."""

    steps: Mapping[str, tuple[Effect, float]]

    @classmethod
    def from_config(cls, **steps: Mapping[str, Any] | albumentations.BasicTransform | None) -> Augmentation:
        """Build from `steps`: one of `EFFECTS` with its `p` and parameters, an albumentations transform, or None."""
        return cls({name: _parse_step(name, step) for name, step in steps.items() if step is not None})

    def augment_batch(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        """Return uint8 copies of the (n, 3, h, w) `images`, with each effect applied to a random subset."""
        images = images.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        for effect, probability in self.steps.values():
            # Chosen on the host, so that a GPU is never waited for, and with only two sizes for cuDNN to tune.
            if count := int(probability * len(images) + rng.random()):
                indices = torch.from_numpy(rng.permutation(len(images))[:count]).to(images.device, non_blocking=True)
                subset = images[indices]
                images[indices] = effect(subset, BatchRandom(subset, rng)).clamp(0, 255)
        return images.round_().byte()

    def augment_image(self, image: Image, rng: np.random.Generator) -> Image:
        batch = self.augment_batch(torch.tensor(image).permute(2, 0, 1)[None], rng)
        return batch[0].permute(1, 2, 0).contiguous().numpy()


def _parse_step(name: str, step: Mapping[str, Any] | albumentations.BasicTransform) -> tuple[Effect, float]:
    if not isinstance(step, Mapping):
        return partial(_apply_albumentations, albumentations.OneOf([step], p=1)), step.p
    key, parameters = f"augment.appearance.{name}", dict(step)
    if name not in EFFECTS:
        raise GeolocError(f"{key} is not one of {', '.join(EFFECTS)}; give it the _target_ of an albumentations class")
    probability = parameters.pop("p", None)
    if not (isinstance(probability, int | float) and 0 <= probability <= 1):
        raise GeolocError(f"{key}.p is {probability}; give a probability from 0 to 1")
    if unknown := parameters.keys() - list(inspect.signature(EFFECTS[name]).parameters)[2:]:
        raise GeolocError(f"{key} has no parameter {min(unknown)}")
    return partial(EFFECTS[name], **parameters), probability


def _apply_albumentations(transform: albumentations.OneOf, images: Tensor, random: BatchRandom) -> Tensor:
    """Apply `transform` to each image in turn, on the CPU."""
    transform.set_random_state(random.rng, Random(int(random.rng.integers(2**32))))
    arrays = images.round().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
    transformed = np.stack([transform(image=array)["image"] for array in arrays])
    return torch.from_numpy(transformed).to(images).permute(0, 3, 1, 2)
