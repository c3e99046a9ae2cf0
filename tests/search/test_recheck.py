"""The dense correlation that rechecks a close case."""

from dataclasses import replace

import numpy as np

from geoloc.geometry.homography import build_translation
from geoloc.search.recheck import compute_correlation_score, measure_correlations

ALL_VALID = np.ones((16, 16), bool)


def test_correlation_score_is_high_only_for_aligned_cells():
    ground, first_noise, second_noise = np.random.default_rng(0).normal(size=(3, 16, 16, 32))
    first, second = ground + 0.5 * first_noise, ground + 0.5 * second_noise
    assert compute_correlation_score(first, second, ALL_VALID) > 2
    assert compute_correlation_score(first, np.roll(second, 6, axis=1), ALL_VALID) < -2


def test_correlation_score_is_low_for_a_repeating_pattern():
    ground = np.tile(np.random.default_rng(0).normal(size=(16, 4, 32)), (1, 4, 1))
    assert abs(compute_correlation_score(ground, ground, ALL_VALID)) < 0.01


def test_both_encoders_prefer_the_true_pose_to_a_shifted_one(locator, photograph):
    fine = locator.trace(photograph()[0]).search_result.best.last.fine
    shifted = replace(fine, fit=replace(fine.fit, view_to_map=build_translation(28, 28) @ fine.fit.view_to_map))
    at_truth, at_shift = (np.array(measure_correlations(each, locator.embedder)) for each in (fine, shifted))
    assert (at_truth > at_shift + 1).all()


def test_view_that_barely_overlaps_the_map_has_no_correlations(locator, photograph):
    fine = locator.trace(photograph()[0]).search_result.best.last.fine
    outside = replace(fine, fit=replace(fine.fit, view_to_map=build_translation(1000, 0)))
    assert measure_correlations(outside, locator.embedder) is None
