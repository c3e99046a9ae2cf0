import cv2
import numpy as np
import pytest

from geoloc.matching.neighbours import match_mutual_nearest
from geoloc.matching.sift import detect_sift, match_sift

TEXTURE = cv2.resize(np.random.default_rng(0).integers(0, 256, (30, 30), np.uint8), (240, 240), None, 0, 0, 2)


def create_descriptors(*angles_deg):
    return np.column_stack([np.cos(np.radians(angles_deg)), np.sin(np.radians(angles_deg))])


def test_mutual_matching_drops_one_sided_matches():
    rows = match_mutual_nearest(create_descriptors(0, 10, 90), create_descriptors(88, 2))
    assert np.column_stack(rows).tolist() == [[0, 1], [2, 0]]


def test_ratio_test_drops_ambiguous_matches():
    rows = match_mutual_nearest(create_descriptors(0, 90), create_descriptors(9, -10, 92), max_ratio=0.8)
    assert np.column_stack(rows).tolist() == [[1, 2]]


def test_sift_matches_recover_half_turn_without_bias():
    first, second = detect_sift(TEXTURE), detect_sift(TEXTURE[::-1, ::-1].copy())
    first_rows, second_rows = match_sift(first, second)
    assert len(first_rows) > 100
    assert np.median(first.points_px[first_rows] + second.points_px[second_rows]) == pytest.approx(239, abs=0.1)


def test_blank_image_has_no_sift_matches():
    blank, textured = detect_sift(TEXTURE * 0), detect_sift(TEXTURE)
    assert len(match_sift(blank, textured)[0]) == len(match_sift(textured, blank)[0]) == 0
