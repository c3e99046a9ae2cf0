from dataclasses import replace

import numpy as np
import pytest

from geoloc import Telemetry
from geoloc.geometry.camera import unit_to_rays
from geoloc.geometry.homography import UNIT_CORNERS, apply, build_similarity, build_translation
from geoloc.geometry.rectify import Footprint
from geoloc.index.cells import suppress_burstiness
from geoloc.index.level import Window
from geoloc.search.candidates import Candidate, verify_peak
from geoloc.search.hypotheses import RectificationParams
from geoloc.search.mirror import find_mirrored_candidates
from geoloc.search.propose import propose_candidates
from geoloc.search.reuse import DominantCandidate
from geoloc.search.telemetry import compute_telemetry_agreement, contradicts_telemetry
from geoloc.search.verify import Verifier
from geoloc.search.views import Features, Query
from geoloc.search.vote import cast_votes, find_peaks
from geoloc.stopwatch import Stopwatch


@pytest.fixture(scope="module")
def frame_and_truth(photograph):
    frame, pose = photograph(30, -40)
    return frame, Footprint(pose.rays_to_plane @ unit_to_rays(70, frame.aspect), pose.position_m)


def compute_corner_error_m(found, true):
    return np.linalg.norm(apply(found.unit_to_plane, UNIT_CORNERS) - true.outline_m, axis=1).max()


def extract_features(level, corner):
    cells = level.read_cells(Window(*corner, 12, 10))
    return Features(
        cells.positions,
        suppress_burstiness(cells.valid_vectors),
        np.arange(0, 120, 2),
        Footprint(np.eye(3), np.zeros(2)),
    )


def verify_footprint(locator, frame, footprint):
    both_stages = replace(locator.acceptance_model, hopeless=-np.inf, sure=np.inf)
    verifier = Verifier(Query(frame, locator.embedder, Stopwatch()), locator.index, locator.verifier, both_stages)
    verifier.verify_candidates(2 * [Candidate(footprint, 10, np.array([0.5, 0.5]))])
    return verifier.verifications


@pytest.mark.parametrize("area", [None, Window(20, 30, 60, 50)], ids=["map", "area"])
def test_votes_peak_at_each_views_true_offset(locator, area):
    level, corners = locator.index.levels[0], [[30, 40], [55, 60]]
    views = [extract_features(level, corner) for corner in corners]
    peaks = sorted(find_peaks(cast_votes(views, level, area), 2), key=lambda peak: peak.view)
    assert [peak.offset for peak in peaks] == pytest.approx(np.array(corners), abs=2)


def test_area_without_imagery_gets_no_votes(locator):
    level = locator.index.levels[0]
    assert not find_peaks(cast_votes([extract_features(level, (30, 40))], level, Window(-90, -90, 20, 20)), 3)


def test_first_round_proposes_true_candidate_first(locator, frame_and_truth):
    frame, truth = frame_and_truth
    candidates = next(propose_candidates(Query(frame, locator.embedder, Stopwatch()), locator.index, None))
    assert compute_corner_error_m(candidates[0].footprint, truth) < 8
    assert not any(candidates[0].overlaps(other) for other in candidates[1:])


def test_verifier_measures_candidate_once_and_independently_of_initial_error(locator, frame_and_truth):
    frame, truth = frame_and_truth
    (exact,), (perturbed,) = (
        verify_footprint(locator, frame, truth.apply_transform(error))
        for error in (np.eye(3), build_translation(3, -4) @ build_similarity(1.08, 6))
    )
    assert compute_corner_error_m(perturbed.last.fine.ground_matches, truth) < 2.5
    for one, other in (
        (perturbed.features.small, exact.features.small),
        (perturbed.features.large, exact.features.large),
    ):
        assert one[1:] == pytest.approx(other[1:], abs=0.35)  # All but the logit are logarithms.
    assert min(perturbed.features.large.classifier_logit, exact.features.large.classifier_logit) > 2


def test_dominant_candidate_has_nearly_the_features_of_a_second_view(locator, frame_and_truth):
    frame, truth = frame_and_truth
    query = Query(frame, locator.embedder, Stopwatch())
    dominant, *_ = next(propose_candidates(query, locator.index, None))
    assert isinstance(dominant, DominantCandidate)
    verifier = Verifier(query, locator.index, locator.verifier, locator.acceptance_model)
    verifier.verify_candidates([dominant])
    (reused,), (fresh,) = verifier.verifications, verify_footprint(locator, frame, dominant.footprint)
    assert reused.small.alignment.embedded is dominant.embedded
    assert compute_corner_error_m(reused.small.fine.ground_matches, truth) < 2.5
    assert reused.features.small[1:] == pytest.approx(fresh.features.small[1:], abs=0.35)


def test_frame_outside_map_has_no_dominant_candidate_and_verifies_few(locator, photograph):
    search_result = (
        replace(locator, max_wrong_priors=1, trusts_telemetry=True).trace(photograph(3000, 2000)[0]).search_result
    )
    assert not any(isinstance(candidate, DominantCandidate) for candidate in search_result.proposals)
    assert len(search_result.verifications) <= len(search_result.rounds) / 2


def test_alignment_is_incomplete_at_a_wrong_pitch(locator, photograph):
    frame, _ = photograph(pitch_deg=-55, season="summer")
    traces = (locator.trace(frame, telemetry=Telemetry(pitch_deg=pitch_deg)) for pitch_deg in (-55, -90))
    assert [trace.search_result.verifications[0].small.alignment.is_complete for trace in traces] == [True, False]


def test_false_candidates_have_much_lower_log_odds(locator, frame_and_truth):
    frame, truth = frame_and_truth
    wrong = [
        verification
        for east_m in range(-200, -60, 25)
        for verification in verify_footprint(locator, frame, truth.apply_transform(build_translation(east_m, 90)))
    ]
    (right,) = verify_footprint(locator, frame, truth)
    assert locator.acceptance_model.compute_log_odds([right.features]) > 5
    assert (locator.acceptance_model.compute_log_odds([verification.features for verification in wrong]) < -2).all()


def test_telemetry_agreement_bounds_penalty_of_wrong_prior(frame_and_truth):
    frame, truth = frame_and_truth

    def compute_agreement(**priors):
        return compute_telemetry_agreement(
            replace(frame, telemetry=Telemetry(**priors).fill_from(frame.telemetry)), truth.unit_to_plane
        )

    without_priors = compute_telemetry_agreement(replace(frame, telemetry=Telemetry()), truth.unit_to_plane)
    assert compute_agreement() > without_priors + 3
    assert compute_agreement() > compute_agreement(heading_deg=65) > compute_agreement(heading_deg=130)
    assert compute_agreement(heading_deg=130) == pytest.approx(compute_agreement(heading_deg=220), abs=0.01)
    assert compute_agreement(height_m=360) == pytest.approx(compute_agreement(height_m=9000), abs=0.01)


@pytest.mark.parametrize(
    ("priors", "is_wrong"),
    [({}, False), ({"heading_deg": 50}, False), ({"heading_deg": 80}, True), ({"height_m": 200}, True)],
    ids=str,
)
def test_contradicts_telemetry_only_for_large_errors(frame_and_truth, priors, is_wrong):
    frame, truth = frame_and_truth
    assert (
        contradicts_telemetry(
            replace(frame, telemetry=Telemetry(**priors).fill_from(frame.telemetry)), truth.unit_to_plane
        )
        == is_wrong
    )


@pytest.mark.parametrize("quarter_turns", range(4))
def test_unsteered_mirror_search_scores_the_mirror_image_like_the_original(locator, frame_and_truth, quarter_turns):
    frame, truth = frame_and_truth
    frame = replace(frame, telemetry=replace(frame.telemetry, heading_deg=None))
    best = locator.trace(frame).search_result.best.small
    # The mirror image of the query is the original, and the search takes only its scale and pitch from the alignment.
    mirrored = Query(replace(frame, image=frame.image[:, ::-1].copy()), locator.embedder, Stopwatch())
    footprint = best.alignment.footprint.apply_transform(
        build_similarity(1 / best.alignment.level.grid.resolution_m, 90 * quarter_turns)
    )
    alignment = replace(best.alignment, embedded=mirrored.embed_view(mirrored.rectify_view(footprint)))
    unsteered, steered = (find_mirrored_candidates(mirrored, alignment, may_steer)[0] for may_steer in (False, True))
    assert compute_corner_error_m(unsteered.footprint, truth) < 8
    assert unsteered.score > max(steered.score, 0.8 * best.candidate.score)


@pytest.mark.parametrize(("rotation_deg", "mirrored"), [(30, False), (90, False), (240, False), (0, True), (150, True)])
def test_steered_view_finds_candidate_with_more_votes_than_unsteered_view(
    locator, frame_and_truth, rotation_deg, mirrored
):
    frame, truth = frame_and_truth
    query, level = Query(frame, locator.embedder, Stopwatch()), locator.index.levels[1]
    flipped, heading_deg = (query.mirrored, rotation_deg - 40) if mirrored else (query, 40 - rotation_deg)
    params = RectificationParams(heading_deg, -90, 0, truth.area_m2 / level.grid.resolution_m**2)
    view = flipped.embed_view(flipped.rectify_view(params.compute_footprint(frame)))

    def find_best_candidate(view):
        features = view.compute_features(level, rotation_deg, mirrored)
        (peak,) = find_peaks(cast_votes([features], level, None), 1)
        return peak.votes, verify_peak(features, level, peak.offset)

    votes, candidate = find_best_candidate(view)
    assert compute_corner_error_m(candidate.footprint, truth) < 8
    assert (
        votes > 1.3 * find_best_candidate(replace(view, steerers=view.steerers * 0 + np.eye(128, dtype=np.float32)))[0]
    )
