from types import SimpleNamespace

import numpy as np
import pytest
import torch

from geoloc.geometry.camera import unit_to_rays
from geoloc.geometry.homography import apply, build_similarity, build_translation
from geoloc.geometry.rectify import Footprint
from geoloc.matching.loftr_aerial import LoftrAerialMatcher
from geoloc.models.loftr_aerial import LoftrAerial
from geoloc.search.align import align_coarse_to_fine
from geoloc.search.refine import iterate_to_convergence, refine_matches
from geoloc.search.views import Query
from geoloc.stopwatch import Stopwatch


@pytest.fixture(scope="module")
def untrained_matcher(tmp_path_factory):
    torch.manual_seed(0)
    LoftrAerial().eval().save(path := tmp_path_factory.mktemp("untrained") / "matcher.safetensors")
    return LoftrAerialMatcher(path)


@pytest.fixture(scope="module")
def align(locator, photograph):
    frame, pose = photograph(30, -40, height_m=110)
    truth = Footprint(pose.rays_to_plane @ unit_to_rays(70, frame.aspect), pose.position_m)

    def align_with_error(matcher, error):
        query = Query(frame, locator.embedder, Stopwatch())
        return [*align_coarse_to_fine(query, truth.apply_transform(error), locator.index, matcher)][-1], truth

    return align_with_error


def measure_matcher(align, matcher):
    """Return the fine matches' median error in pixels, and the classifier's logit margin over a false candidate."""
    alignment, truth = align(matcher, build_translation(3, -2) @ build_similarity(1.04, 3))
    view, matches = (
        alignment.view,
        iterate_to_convergence(
            refine_matches(SimpleNamespace(stopwatch=Stopwatch()), alignment, alignment.level, matcher), matcher
        ).matches,
    )
    truths_px = apply(alignment.grid.plane_to_pixels @ truth.unit_to_plane @ view.view_to_unit, matches.in_view)
    wrong, _ = align(matcher, build_translation(-150, 120))
    return np.median(
        np.linalg.norm(matches.in_map - truths_px, axis=1)
    ), alignment.coarse.log_odds - wrong.coarse.log_odds


def test_pretrained_matcher_aligns_to_one_pixel_and_rejects_false_candidate(align, locator):
    error_px, margin = measure_matcher(align, locator.verifier)
    assert error_px < 1.25
    assert margin > 5


def test_untrained_matcher_neither_aligns_nor_rejects(align, untrained_matcher):
    error_px, margin = measure_matcher(align, untrained_matcher)
    assert error_px > 1.25
    assert margin < 1


def test_onnx_graph_matches_torch_model(align, locator):
    alignment, _ = align(locator.verifier, np.eye(3))
    with torch.no_grad():
        _, probabilities, log_odds = LoftrAerial.load().coarse(
            *(torch.tensor(array)[None] for array in (alignment.volume, alignment.valid))
        )
    assert alignment.coarse.log_odds == pytest.approx(log_odds.item(), abs=0.01)
    assert alignment.coarse.probabilities == pytest.approx(probabilities[0].numpy()[alignment.valid], abs=0.01)
