"""Weights files that an earlier release wrote must keep opening.

Each `matcher.safetensors`, and `format-2/encoder.safetensors`, is the pretrained file of its release.
`format-2/matcher-offset.safetensors` is that release's matcher with 100 added to the bias of its match classifier, and
the intercepts of its acceptance model lowered to compensate. It gives a fix only if both come from that file.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from geoloc import Locator, NoFix, Telemetry
from geoloc.geometry.geodesy import LatLon
from geoloc.geometry.homography import apply
from geoloc.matching.loftr_format_1 import LoftrFormat1Matcher, read_matcher
from geoloc.matching.matcher import MaskedImage
from geoloc.runtime.embedder import Embedder
from geoloc.runtime.network import Network
from geoloc.runtime.weights import PRETRAINED_ENCODER, read_weights

FORMAT_1, FORMAT_2, FORMAT_3 = (Path(__file__).with_name(name) for name in ("format-1", "format-2", "weights-3"))


def locate_stored_photo(matcher_path):
    locator = Locator.open(FORMAT_2 / "index", matcher_weights=matcher_path)
    return locator.locate(FORMAT_2 / "generated.jpg", telemetry=Telemetry(100, 0, -90, 0, 70), widen=False)


def test_format_1_encoder_of_pretrained_architecture_embeds_with_its_own_tensors(landscape, tmp_path):
    image, mask = landscape.read(landscape.grid(64, 48, 0.5))
    path = tmp_path / "encoder.safetensors"
    weights = replace(read_weights(PRETRAINED_ENCODER, "encoder"), graphs={})
    weights.tensors.update({name: -weights.tensors[name] for name in ("head.weight", "head.bias")})
    weights.write(path, format_version=1)
    pretrained, negated = (Embedder(encoder)(image[None], mask[None]) for encoder in (PRETRAINED_ENCODER, path))
    assert (pretrained * negated).sum(-1).max() < -0.97


def test_format_1_matcher_recovers_translation_within_one_pixel(landscape, tmp_path):
    # The matcher reads the encoder of its training run from its own directory.
    shutil.copy(FORMAT_1 / "matcher.safetensors", tmp_path)
    shutil.copy(FORMAT_2 / "encoder.safetensors", tmp_path)
    grid = landscape.grid(110, 85, 0.5)
    shifted_grid = grid.window(-13.4, 6.7, 250, 190)
    matches = LoftrFormat1Matcher(tmp_path / "matcher.safetensors", "cpu").match(
        MaskedImage(*landscape.read(grid, "autumn")), MaskedImage(*landscape.read(shifted_grid))
    )
    expected_px = apply(shifted_grid.plane_to_pixels @ grid.pixels_to_plane, matches.in_view)
    assert len(expected_px) > 100
    assert np.median(np.linalg.norm(matches.in_map - expected_px, axis=1)) < 1


def test_format_1_matcher_loads_all_tensors_and_accepts_any_embedding_size():
    weights = read_matcher(FORMAT_1 / "matcher.safetensors")
    model = weights.serialise_model("matcher", "float")
    assert all(name.encode() in model for name in weights.tensors if not name.endswith("num_batches_tracked"))
    tensors = weights.tensors
    tensors.update({"narrow.weight": tensors["narrow.weight"][:, :40], "widen.weight": tensors["widen.weight"][:40]})
    rng = np.random.default_rng(0)
    embeddings = rng.normal(0, 40**-0.5, (1, 4, 6, 40)).astype(np.float32)
    inputs = rng.integers(0, 255, (1, 3, 32, 48), np.uint8), np.ones((1, 1, 32, 48), bool), embeddings
    view_points_px, patch_points_px, _, is_mutual = Network(weights, "matcher")(*inputs, *inputs)
    assert is_mutual.all()
    assert np.abs(patch_points_px - view_points_px).max() < 4


@pytest.mark.parametrize(
    "path",
    [FORMAT_2 / "matcher.safetensors", FORMAT_2 / "matcher-offset.safetensors", FORMAT_3 / "matcher.safetensors"],
)
def test_stored_matcher_locates_stored_photo(path):
    fix = locate_stored_photo(path)
    assert LatLon(fix.center_lat, fix.center_lon).compute_distance_m(LatLon(44.999955, -29.999873)) < 1


def test_only_format_3_matcher_has_a_third_stage():
    earlier, stored = (
        Locator.open(FORMAT_2 / "index", matcher_weights=directory / "matcher.safetensors").acceptance_model.third_stage
        for directory in (FORMAT_2, FORMAT_3)
    )
    assert earlier is None
    assert (*stored.coefficients, stored.min_logit, stored.max_logit) == pytest.approx(
        (0.93, 1.07, 0.30, 3.05, 0.70, 4.59), abs=0.01
    )


def test_format_2_matcher_uses_the_acceptance_model_in_its_header(tmp_path):
    original, offset = (
        read_weights(FORMAT_2 / f"matcher{suffix}.safetensors", "matcher") for suffix in ("", "-offset")
    )
    path = tmp_path / "matcher.safetensors"
    original.write(path, decision=offset.header["decision"] | {"matcher": original.digest})
    assert isinstance(locate_stored_photo(path), NoFix)
