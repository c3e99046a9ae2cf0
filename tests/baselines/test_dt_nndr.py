"""The per-pair ratio threshold."""

import numpy as np
import pytest

from geoloc.baselines.dt_nndr import NORM_ORDERS, compute_dynamic_threshold, find_nearest_neighbours
from geoloc.baselines.keypoints import FeatureSearch
from geoloc.matching.keypoints import Keypoints


def build_keypoints(descriptors):
    return Keypoints(np.zeros((len(descriptors), 2)), np.array(descriptors, np.float32), (1, 1))


def match_random_descriptors(shared_count, distance="l1"):
    """Match two sets of 1,000 random descriptors, of which the first `shared_count` are noisy copies."""
    rng = np.random.default_rng(0)
    map_descriptors, queries = rng.uniform(0, 255, (2, 1000, 12))
    queries[:shared_count] = map_descriptors[:shared_count] + rng.normal(0, 20, (shared_count, 12))
    return find_nearest_neighbours(build_keypoints(queries), FeatureSearch(build_keypoints(map_descriptors)), distance)


@pytest.mark.parametrize("distance", NORM_ORDERS)
def test_dynamic_threshold_gives_precision_above_85_percent(distance):
    nearest = match_random_descriptors(400, distance)
    is_correct = (nearest.neighbours == nearest.query_indices)[nearest.ratios <= compute_dynamic_threshold(nearest)]
    assert is_correct.sum() > 150
    assert is_correct.mean() > 0.85


def test_dynamic_threshold_increases_with_overlap():
    unrelated, low_overlap, high_overlap = (
        compute_dynamic_threshold(match_random_descriptors(shared_count)) for shared_count in (0, 150, 900)
    )
    assert unrelated < low_overlap < high_overlap


@pytest.mark.parametrize(("distance", "expected"), [("l1", 0), ("l2", 1), ("linf", 2)])
def test_nearest_neighbour_depends_on_the_norm(distance, expected):
    search = FeatureSearch(build_keypoints([[10, 0, 0], [8, 4, 0], [6, 6, 6]]))
    assert find_nearest_neighbours(build_keypoints([[0, 0, 0]]), search, distance).neighbours.tolist() == [expected]
