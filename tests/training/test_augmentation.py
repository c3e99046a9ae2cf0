"""The appearance effects, and the chain that the config builds from them."""

import kornia
import numpy as np
import pytest
import torch
from hydra.utils import instantiate

from geoloc import GeolocError
from geoloc.training.augmentation.light import compute_sun_elevation_deg, compute_sunlight_gain
from geoloc.training.augmentation.operations import apply_box_blur, compute_std
from geoloc.training.augmentation.pipeline import EFFECTS, Augmentation
from geoloc.training.augmentation.random import BatchRandom


@pytest.fixture(scope="module")
def image(landscape):
    """A generated image that is not square, and whose sides are odd."""
    return landscape.render(landscape.grid(101, 75, 1), "summer")


def to_batch(image, count):
    return torch.from_numpy(image).permute(2, 0, 1).repeat(count, 1, 1, 1)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("name", EFFECTS)
def test_effect_changes_non_square_images_repeatably(name, count, image):
    images = to_batch(image, count).float()
    first, second = (EFFECTS[name](images, BatchRandom(images, np.random.default_rng(1))) for _ in range(2))
    assert first.shape == images.shape
    assert first.isfinite().all()
    assert torch.equal(first, second)
    assert (first - images).abs().max() > 2
    assert torch.equal(images, to_batch(image, count))


def test_augment_image_depends_only_on_the_generator(image):
    augmentation = Augmentation.from_config(**{name: {"p": 0.5} for name in EFFECTS})
    first, repeated, other = (augmentation.augment_image(image, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert (first.shape, first.dtype) == (image.shape, np.uint8)
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_augment_batch_applies_effect_to_fraction_p(image):
    images = to_batch(image, 8)
    augmented = Augmentation.from_config(inverted={"p": 0.25}, snow=None).augment_batch(
        images, np.random.default_rng(0)
    )
    assert (augmented != images).flatten(1).any(1).sum() == 2


def test_config_adds_seeded_albumentations_transform(image):
    config = {
        "_target_": "geoloc.training.augmentation.pipeline.Augmentation.from_config",
        "dropout": {"_target_": "albumentations.ChannelDropout", "p": 0.5},
    }
    augmentation, images = instantiate(config, _convert_="object"), to_batch(image, 16)
    first, repeated = (augmentation.augment_batch(images, np.random.default_rng(0)) for _ in range(2))
    assert (first.amax((2, 3)) == 0).sum() == 8
    assert torch.equal(first, repeated)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"snwo": {"p": 1}}, "augment.appearance.snwo is not one of"),
        ({"blur": {"p": 1, "sigma": [1, 2]}}, "augment.appearance.blur has no parameter sigma"),
        ({"snow": {"p": 1.5}}, "augment.appearance.snow.p is 1.5"),
        ({"snow": {}}, "augment.appearance.snow.p is None"),
    ],
)
def test_from_config_rejects_invalid_step(steps, message):
    with pytest.raises(GeolocError, match=message):
        Augmentation.from_config(**steps)


def test_cpu_operations_equal_the_library_functions(image):
    images = to_batch(image, 2).float()[:, 1:]
    torch.testing.assert_close(
        apply_box_blur(images, 7), kornia.filters.box_blur(images, 7, "replicate"), atol=1e-3, rtol=0
    )
    torch.testing.assert_close(compute_std(images), images.std((1, 2, 3), keepdim=True), atol=0, rtol=1e-4)


def test_sun_elevation_matches_the_solstices():
    assert compute_sun_elevation_deg(45, [172, 355]) == pytest.approx([68.4, 21.6], abs=0.2)


def test_low_sun_is_dim_and_warm():
    red, _, blue = compute_sunlight_gain(15)
    assert blue < red < 2 / 3
