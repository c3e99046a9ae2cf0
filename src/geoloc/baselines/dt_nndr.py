"""Method E's DT-NNDR: SIFT with a ratio threshold set for each pair of images. The rule is this project's own."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geoloc.arrays import Array
from geoloc.baselines.area import Area
from geoloc.baselines.classical import Sift
from geoloc.baselines.keypoints import FeatureSearch
from geoloc.errors import GeolocError
from geoloc.matching.keypoints import Keypoints

NORM_ORDERS = {"l1": 1, "l2": 2, "linf": np.inf}
SHORTLIST_SIZE = 32
"""FLANN's trees support only L2, so this many neighbours are re-ranked by the chosen distance."""
MAX_FALSE_MATCH_RATE = 0.12
"""The expected fraction of false matches among those kept. The method's authors report a precision of 88 %."""


@dataclass(frozen=True)
class NearestNeighbours:
    """The nearest map descriptor of each query descriptor."""

    query_indices: Array
    """The indices of the queries."""
    neighbours: Array
    distances: Array
    """(n, 3): the distances to the three nearest neighbours."""

    @property
    def ratios(self) -> Array:
        return self.distances[:, 0] / self.distances[:, 1]


class DtNndr(Sift):
    """SIFT matching with a dynamic threshold on the nearest-neighbour distance ratio."""

    def __init__(self, area: Area, weights: Path | None = None, device: str = "auto", distance: str = "l1") -> None:
        if distance not in NORM_ORDERS:
            raise GeolocError(f"there is no distance called {distance}; choose from {', '.join(NORM_ORDERS)}")
        super().__init__(area)
        self._distance = distance

    def _match_features(self, features: Keypoints) -> tuple[Array, Array]:
        nearest = find_nearest_neighbours(features, self._search, self._distance)
        is_match = nearest.ratios <= compute_dynamic_threshold(nearest)
        return nearest.query_indices[is_match], nearest.neighbours[is_match]


def find_nearest_neighbours(queries: Keypoints, search: FeatureSearch, distance: str) -> NearestNeighbours:
    """Return the nearest neighbours of `queries` in `search`, by the norm that `distance` names."""
    rows, shortlists, _ = search.find_neighbours(queries, min(max(len(search.features.points_px), 3), SHORTLIST_SIZE))
    distances = np.zeros(shortlists.shape)
    for rank in range(shortlists.shape[1] if len(rows) else 0):
        differences = search.features.descriptors[shortlists[:, rank]] - queries.descriptors[rows]
        distances[:, rank] = np.linalg.norm(differences, NORM_ORDERS[distance], axis=1)
    # SIFT's entries are integers, so this floor changes only exact copies, whose ratio would be 0 / 0.
    smallest = np.sort(distances, axis=1)[:, :3].clip(0.5)
    return NearestNeighbours(rows, shortlists[np.arange(len(rows)), distances.argmin(axis=1)], smallest)


def compute_dynamic_threshold(nearest: NearestNeighbours) -> float:
    """Return the largest ratio threshold whose expected rate of false matches is at most `MAX_FALSE_MATCH_RATE`.

    Among unrelated descriptors that fill D dimensions, the ratio falls below t with probability t^D, and that of the
    second to the third distance with t^2D. Those two neighbours are nearly always wrong, so they give the pair's D.
    """
    log_ratios = np.log(nearest.distances[:, 2] / nearest.distances[:, 1])
    if not log_ratios.any():
        return 0.0
    dimensions, ratios = 1 / (2 * log_ratios.mean()), np.sort(nearest.ratios)
    expected_false_counts = len(ratios) * ratios**dimensions
    return float(ratios[expected_false_counts <= MAX_FALSE_MATCH_RATE * np.arange(1, len(ratios) + 1)].max(initial=0))
