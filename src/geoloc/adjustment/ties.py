"""Tie points: the verified keypoint matches between overlapping photos."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import cv2
import numpy as np
import scipy

from geoloc.adjustment.features import PhotoFeatures, whiten_features
from geoloc.adjustment.pairs import score_pairs
from geoloc.arrays import Array, Points
from geoloc.matching.neighbours import match_mutual_nearest
from geoloc.progress import ProgressBars
from geoloc.runtime.parallel import map_in_threads

PAIRS_PER_PHOTO = 6
"""Each photo is matched with this many of its best-voted photos, and then with as many again of other components."""
MAX_RATIO = 0.85
MAX_ERROR = 0.01
"""The RANSAC threshold, in image widths. It is wide because relief deviates from any homography."""
MIN_INLIERS = 12
MIN_SPREAD = 0.02
"""The inliers' minimum standard deviation in any direction, in image widths."""
MAX_SCALE_RATIO = 4
MAX_AMBIGUITY = 0.5
"""A pair is dropped if a second, distinct homography has this fraction of the first's inliers, as in rows of trees."""
MIN_DISTINCT_SHIFT = 0.12
"""Homographies that differ by less than this many image widths may be the ground and the roofs of one scene."""
MAX_STATIC_SHIFT, MIN_HOVER_FRACTION = 0.004, 0.25
"""Matches that do not move are an overlay or dirt, unless this fraction of all keypoints is static."""
MAX_HOVER_SHIFT, MIN_HOVER_SIZE = 0.03, 30
"""A hover is at least this many photos, connected by ties whose median shift is below this many image widths."""
MATCHES_PER_TIE, GRID_CELLS = 32, 4
"""The adjustment uses this many matches of a pair, spread over a grid with this many cells a side."""


@dataclass(frozen=True, slots=True, eq=False)
class Tie:
    """The matches between two photos that fit one homography."""

    photos: tuple[int, int]
    keypoint_indices: Array
    """(2, n): a row for each of `photos`."""
    points: Array
    """(2, n, 2), in image coordinates."""
    inlier_count: int
    """The number of inliers that were found, of which n are kept."""

    def get_other(self, photo: int) -> int:
        return self.photos[self.photos[0] == photo]

    def get_points(self, photo: int) -> Points:
        return self.points[self.photos.index(photo)]


def find_ties(features: dict[int, PhotoFeatures], progress: ProgressBars) -> list[Tie]:
    """Return the ties between the photos that `features` describes, by their indices. It is whitened in place."""
    whiten_features(features)
    photos = sorted(features)
    ranked = _rank_pairs(features)
    pairs = _limit_pairs(ranked)
    ties = _match_pairs(features, pairs, progress)
    # A burst of nearly identical photos votes only for itself, so neighbours in the input order are also tried.
    components, tried = group_photos(photos, ties), set(pairs)
    untried = [pair for pair in dict.fromkeys([*ranked, *pairwise(photos)]) if pair not in tried]
    bridges = _limit_pairs([pair for pair in untried if not components.connected(*pair)])
    ties += _match_pairs(features, bridges, progress)
    return _subsample_matches(_chain_hovers(features, ties, progress), features)


def has_any_tie(features: Mapping[int, PhotoFeatures]) -> bool:
    """Return whether any of the best-voted pairs, as many as there are photos, has a tie."""
    return any(match_photos(features, pair) for pair in _rank_pairs(features)[: len(features)])


def group_photos(photos: Sequence[int], ties: Sequence[Tie]) -> scipy.cluster.hierarchy.DisjointSet:
    """Return the connected components of `photos` under `ties`."""
    components = scipy.cluster.hierarchy.DisjointSet(photos)
    for tie in ties:
        components.merge(*tie.photos)
    return components


def match_photos(features: Mapping[int, PhotoFeatures], pair: tuple[int, int]) -> Tie | None:
    """Return the tie between the two photos of `pair`, or None if they have none or an ambiguous one."""
    first, second = (features[photo] for photo in pair)
    indices = np.array(match_mutual_nearest(first.descriptors, second.descriptors, MAX_RATIO))
    first_points, second_points = first.points[indices[0]], second.points[indices[1]]
    points = np.array([first_points, second_points])
    usable = np.zeros(indices.shape[1], bool)
    usable[np.unique(first_points.view(np.complex64), return_index=True)[1]] = True  # SIFT repeats some points.
    is_static = np.linalg.norm(points[0] - points[1], axis=1) < MAX_STATIC_SHIFT
    if is_static.sum() < MIN_HOVER_FRACTION * len(first.points):
        usable &= ~is_static
    indices, points = indices[:, usable], points[:, usable]
    errors = _fit_homography(points)
    if errors is None or not _is_plausible(points[:, (inliers := errors < MAX_ERROR)]):
        return None
    distinct = points[:, errors > MIN_DISTINCT_SHIFT]
    min_competitor_count = max(MAX_AMBIGUITY * inliers.sum(), MIN_INLIERS)
    competitor_errors = _fit_homography(distinct) if distinct.shape[1] >= min_competitor_count else None
    if competitor_errors is not None and np.sum(competitor_errors < MAX_ERROR) >= min_competitor_count:
        return None
    return Tie(pair, indices[:, inliers].astype(np.int16), points[:, inliers], int(inliers.sum()))


def select_spread_points(points: Points, priorities: Array, count: int) -> Array:
    """Return the indices of up to `count` points, taking the highest `priorities` of each grid cell in turn."""
    cells = ((points - points.min(axis=0)) * (GRID_CELLS / (np.ptp(points, axis=0) + 1e-6))).astype(int) @ (
        1,
        GRID_CELLS,
    )
    order = np.lexsort((-priorities, cells))
    rank_in_cell = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    return order[np.argsort(rank_in_cell, kind="stable")[:count]]


def _rank_pairs(features: Mapping[int, PhotoFeatures]) -> list[tuple[int, int]]:
    """Return the pairs of photos that may overlap, those with the most votes first."""
    photos = sorted(features)
    votes = score_pairs([features[photo] for photo in photos])
    return [(photos[first], photos[second]) for first, second in sorted(votes, key=lambda pair: -votes[pair])]


def _limit_pairs(ranked: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return those of `ranked` that are among the first `PAIRS_PER_PHOTO` of either of their photos."""
    pairs, counts = [], Counter[int]()
    for pair in ranked:
        if min(counts[photo] for photo in pair) < PAIRS_PER_PHOTO:
            pairs.append(pair)
        counts.update(pair)
    return pairs


def _match_pairs(
    features: Mapping[int, PhotoFeatures], pairs: Sequence[tuple[int, int]], progress: ProgressBars
) -> list[Tie]:
    ties = map_in_threads(lambda pair: match_photos(features, pair), pairs)
    return [tie for tie in progress.track_items(ties, "Matching", len(pairs), "pair") if tie]


def _chain_hovers(features: Mapping[int, PhotoFeatures], ties: list[Tie], progress: ProgressBars) -> list[Tie]:
    """Return `ties` with those within each hover replaced by a chain in the input order.

    The votes among nearly identical photos are arbitrary, and a random graph makes the adjustment's factors dense.
    """
    static = [tie for tie in ties if np.median(np.linalg.norm(tie.points[0] - tie.points[1], axis=1)) < MAX_HOVER_SHIFT]
    hovers = [sorted(part) for part in group_photos(list(features), static).subsets() if len(part) >= MIN_HOVER_SIZE]
    if not hovers:
        return ties
    hovering = {photo for hover in hovers for photo in hover}
    replaced = dict.fromkeys(tie for tie in static if tie.photos[0] in hovering)
    kept = {tie.photos: tie for tie in ties if tie not in replaced}
    chains = [pair for hover in hovers for pair in pairwise(hover) if pair not in kept]
    ties = [*kept.values(), *_match_pairs(features, chains, progress)]
    components = group_photos(list(features), ties)
    return ties + [tie for tie in replaced if components.merge(*tie.photos)]


def _fit_homography(points: Array) -> Array | None:
    """Return each match's transfer error under the dominant homography of the (2, n, 2) `points`, if there is one."""
    if points.shape[1] < MIN_INLIERS:
        return None
    source, target = points * 1000  # OpenCV's internal tolerances assume pixels.
    homography, _ = cv2.findHomography(source, target, cv2.USAC_MAGSAC, 1000 * MAX_ERROR, maxIters=1000)
    if homography is None:
        return None
    return np.linalg.norm(cv2.perspectiveTransform(source[None], homography)[0] - target, axis=1) / 1000


def _is_plausible(points: Array) -> bool:
    """Return whether the (2, n, 2) inliers are numerous and spread, and map without mirroring or extreme scaling."""
    if points.shape[1] < MIN_INLIERS:
        return False
    centred = points - points.mean(axis=1, keepdims=True)
    spreads = np.linalg.svd(centred, compute_uv=False) / np.sqrt(points.shape[1])
    affine = np.linalg.lstsq(*centred)[0]
    scales = np.linalg.svd(affine, compute_uv=False)
    return spreads.min() > MIN_SPREAD and np.linalg.det(affine) > 0 and max(scales[0], 1 / scales[1]) < MAX_SCALE_RATIO


def _subsample_matches(ties: Sequence[Tie], features: Mapping[int, PhotoFeatures]) -> list[Tie]:
    """Keep `MATCHES_PER_TIE` of each tie, preferring keypoints that recur in other ties and so form long tracks."""
    tie_counts = {photo: np.zeros(len(each.points), np.int16) for photo, each in features.items()}
    for tie in ties:
        for photo, indices in zip(tie.photos, tie.keypoint_indices, strict=True):
            tie_counts[photo][indices] += 1
    subsampled = []
    for tie in ties:
        first, second = (tie_counts[photo][row] for photo, row in zip(tie.photos, tie.keypoint_indices, strict=True))
        kept = select_spread_points(tie.points[0], first + second, MATCHES_PER_TIE)
        subsampled.append(replace(tie, keypoint_indices=tie.keypoint_indices[:, kept], points=tie.points[:, kept]))
    return subsampled
