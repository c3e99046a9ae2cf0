import numpy as np
import pytest

from geoloc.geometry.homography import UNIT_CORNERS, apply
from geoloc.matching.homography import compute_spread_score, fit_homography, is_valid_homography, refine_homography
from geoloc.matching.matcher import Matches

OUTLINE_PX = 200 * UNIT_CORNERS
TRUE = np.array([[1.04, 0.05, 3], [-0.03, 0.97, -4], [1e-4, -1e-4, 1]])


def generate_matches(in_view, outlier_fraction=0.0):
    rng = np.random.default_rng(0)
    in_map = apply(TRUE, in_view) + rng.normal(0, 0.3, in_view.shape)
    is_outlier = rng.random(len(in_view)) < outlier_fraction
    in_map[is_outlier] = in_view[is_outlier] + rng.uniform(-24, 24, (is_outlier.sum(), 2))
    return Matches(in_view, in_map)


def compute_corner_error_px(fit):
    return np.linalg.norm(apply(fit.view_to_map, OUTLINE_PX) - apply(TRUE, OUTLINE_PX), axis=1).max()


def test_homography_fits_tolerate_half_outliers():
    matches = generate_matches(np.random.default_rng(1).uniform(0, 200, (300, 2)), outlier_fraction=0.5)
    assert compute_corner_error_px(fit_homography(matches)) < 1
    assert compute_corner_error_px(refine_homography(matches, np.ones(300), np.eye(3), OUTLINE_PX)) < 1


def test_refine_homography_constrains_corners_for_collinear_matches():
    road = np.c_[np.linspace(0, 200, 40), np.full(40, 30.0)]
    assert compute_corner_error_px(refine_homography(generate_matches(road), np.ones(40), np.eye(3), OUTLINE_PX)) < 25


def test_refine_homography_returns_initial_without_matches():
    no_matches = Matches(np.zeros((0, 2)), np.zeros((0, 2)))
    assert fit_homography(no_matches) is None
    assert refine_homography(no_matches, np.ones(0), TRUE, OUTLINE_PX).view_to_map == pytest.approx(TRUE, abs=0.05)


def test_mirrored_or_folded_homography_is_invalid():
    assert is_valid_homography(TRUE, OUTLINE_PX)
    assert not is_valid_homography(np.diag([-1.0, 1, 1]), OUTLINE_PX)
    assert not is_valid_homography(np.array([[1, 0, 0], [0, 1, 0], [-0.01, 0, 1]]), OUTLINE_PX)


def test_spread_score_prefers_wide_pattern_to_line():
    steps = np.arange(64) * 8.0
    assert compute_spread_score(np.c_[steps % 64, steps // 64 * 8] * 3) > 2 * compute_spread_score(
        np.c_[steps / 4, steps % 16]
    )
