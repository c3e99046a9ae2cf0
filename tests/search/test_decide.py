from dataclasses import replace
from pathlib import Path

import pytest

from geoloc import GeolocError
from geoloc.runtime.weights import PRETRAINED_MATCHER, Weights, read_weights
from geoloc.search.acceptance import (
    AcceptanceModel,
    CandidateFeatures,
    Correlations,
    ThirdStage,
    ViewFeatures,
    decide_acceptance,
)

MODEL = AcceptanceModel([0, 0, 0, 1, *[0] * 4], [*[0] * 8, 1, *[0] * 4], -3, 6, threshold=0.95, false_fix_rate=1e-3)


def create_view_features(log_odds):
    return ViewFeatures(log_odds, 0, 0, 0, 0)


def create_candidates(*log_odds):
    return [CandidateFeatures(0, 0, create_view_features(logit)) for logit in log_odds]


def test_second_stage_applies_only_between_reject_and_accept_logits():
    candidates = [
        CandidateFeatures(0, 0, create_view_features(small), create_view_features(1)) for small in (-4, -2, 5, 7)
    ]
    assert list(map(MODEL.needs_second_stage, candidates)) == [False, True, True, False]
    assert MODEL.compute_log_odds(candidates).tolist() == [-4, 1, 1, 7]


def test_third_stage_revises_only_an_undecided_second_stage():
    model = replace(MODEL, third_stage=ThirdStage([-1, 1, 0.5, 2], min_logit=-2, max_logit=5))
    candidates = [
        CandidateFeatures(0, 0, create_view_features(small), create_view_features(large), Correlations(4, 1))
        for small, large in ((0, -3), (0, 1), (0, 5), (7, 1))
    ]
    assert list(map(model.needs_third_stage, candidates)) == [False, True, False, False]
    assert model.compute_log_odds(candidates).tolist() == [-3, 4, 5, 7]


def test_third_stage_is_restored_from_the_header(tmp_path):
    model, matcher = (
        replace(MODEL, third_stage=ThirdStage([0, 1, 2, 3], -2, 5)),
        read_weights(PRETRAINED_MATCHER, "matcher"),
    )
    matcher.write(tmp_path / "matcher.safetensors", decision=model.to_header(matcher))
    stored = read_weights(tmp_path / "matcher.safetensors", "matcher")
    assert AcceptanceModel.from_weights(stored, stored) == model


def test_named_coefficients_follow_order_of_stored_vector():
    model = replace(MODEL, full=list(range(13))).second_stage
    assert (model.bias, model.coefficients.cell_count) == (0, 2)
    assert (model.coefficients.small.inliers, model.coefficients.large.classifier_logit) == (7, 8)
    assert (
        model.compute_logit(CandidateFeatures(1, 0, create_view_features(10), create_view_features(100)))
        == 1 + 30 + 800
    )


def test_confidence_is_best_candidates_fraction_of_total_odds():
    result = decide_acceptance(create_candidates(0, 2), [0, 1], [], MODEL)
    assert (result.best_index, result.accepted) == (1, False)
    assert result.confidence == pytest.approx(7.389 / (1 + 1 + 7.389), abs=1e-4)


def test_decide_without_candidates_has_zero_confidence():
    assert (decide_acceptance([], [], [], MODEL).confidence, decide_acceptance([], [], [], MODEL).best_index) == (
        0,
        None,
    )


def test_competing_cluster_is_ambiguous_but_same_cluster_is_not():
    assert decide_acceptance(create_candidates(900, 899), [0, 0], [], MODEL).accepted
    contested = decide_acceptance(create_candidates(900, 20), [0, 1], [], MODEL)
    assert (contested.accepted, contested.ambiguous) == (False, True)


def test_decide_refuses_when_mirror_image_matches_better():
    assert decide_acceptance(create_candidates(7), [0], create_candidates(1), MODEL).accepted
    result = decide_acceptance(create_candidates(7), [0], create_candidates(15), MODEL)
    assert (result.accepted, result.mirrored) == (False, True)


def test_candidate_and_mirror_image_are_compared_at_the_last_stage():
    weaker, stronger = (
        [CandidateFeatures(0, 0, create_view_features(small), create_view_features(large))]
        for small, large in ((12, 15), (7, 20))
    )
    assert decide_acceptance(stronger, [0], weaker, MODEL).accepted
    result = decide_acceptance(weaker, [0], stronger, MODEL)
    assert (result.accepted, result.mirrored) == (False, True)


def test_encoder_acceptance_model_applies_only_to_its_own_matcher():
    matcher = read_weights(PRETRAINED_MATCHER, "matcher")
    encoder = Weights(Path("encoder"), {"decision": MODEL.to_header(matcher)}, {})
    assert AcceptanceModel.from_weights(encoder, matcher) == MODEL
    other = replace(matcher, tensors={})
    with pytest.raises(GeolocError, match="no fitted decision"):
        AcceptanceModel.from_weights(encoder, other)
    own = replace(MODEL, hopeless=-9)
    assert AcceptanceModel.from_weights(encoder, replace(other, header={"decision": own.to_header(other)})) == own
