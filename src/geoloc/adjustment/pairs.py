"""Pair selection: finds which photos may overlap, from their features alone, in nearly linear time."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial

import faiss
import numpy as np

from geoloc.adjustment.features import PhotoFeatures, sample_descriptors
from geoloc.arrays import Array
from geoloc.runtime.parallel import map_in_threads

NEIGHBOUR_COUNT, PROBE_COUNT = 6, 6
DESCRIPTORS_PER_LIST = 24
"""The multi-index has an inverted list for about this many descriptors, which keeps a query's cost nearly constant."""
MIN_DESCRIPTORS = 256
ROTATION_BINS, BINS_PER_WIDTH = 12, 4
MIN_VOTES = 8
"""Fewer than 1 in 100 pairs of unrelated photos get this many votes, counting both directions."""


def score_pairs(features: Sequence[PhotoFeatures]) -> dict[tuple[int, int], int]:
    """Return the votes of each pair of indices into `features` that has at least `MIN_VOTES`, the smaller index first.

    Each keypoint retrieves its nearest neighbours among all photos. A neighbour implies a similarity transform between
    the two photos, and a pair's votes are those of its best Hough bin.
    """
    counts = [len(photo.points) for photo in features]
    if sum(counts) < MIN_DESCRIPTORS:
        return {}
    index, owners = _build_descriptor_index(features), np.repeat(np.arange(len(features), dtype=np.int32), counts)
    points = np.concatenate([photo.points for photo in features]).view(np.complex64)[:, 0]
    shapes = np.concatenate([photo.shapes for photo in features])
    votes: Counter[tuple[int, int]] = Counter()
    vote = partial(_vote_for_photos, index, owners, points, shapes)
    for photo, photo_votes in enumerate(map_in_threads(vote, features)):
        for other, count in photo_votes.items():
            votes[min(photo, other), max(photo, other)] += count
    return {pair: count for pair, count in votes.items() if count >= MIN_VOTES and pair[0] != pair[1]}


def _build_descriptor_index(features: Sequence[PhotoFeatures]) -> faiss.Index:
    descriptor_count = sum(len(photo.points) for photo in features)
    bits = max(round(math.log2(descriptor_count / DESCRIPTORS_PER_LIST) / 2), 2)
    index = faiss.index_factory(features[0].codes.shape[1], f"PCAR48,IMI2x{bits},SQ8")
    inverted_file = faiss.extract_index_ivf(index)
    inverted_file.nprobe = PROBE_COUNT
    clustering = faiss.downcast_index(inverted_file.quantizer).pq.cp
    clustering.niter, clustering.min_points_per_centroid = 5, 1
    index.train(sample_descriptors(features))
    for photo in features:
        index.add(photo.descriptors)
    return index


def _vote_for_photos(
    index: faiss.Index, owners: Array, points: Array, shapes: Array, query: PhotoFeatures
) -> dict[int, int]:
    """Return the votes of `query` for each photo. `owners`, `points` and `shapes` describe the rows of `index`."""
    neighbours = index.search(query.descriptors, NEIGHBOUR_COUNT)[1]
    rows = np.nonzero(neighbours >= 0)[0]
    neighbours = neighbours[neighbours >= 0]
    similarities = shapes[neighbours] / query.shapes[rows]
    shifts = points[neighbours] - similarities * query.points.view(np.complex64)[rows, 0]
    coordinates = [
        np.rint(np.angle(similarities) * (ROTATION_BINS / math.tau)) % ROTATION_BINS,
        np.log2(np.abs(similarities)),
        shifts.real * BINS_PER_WIDTH,
        shifts.imag * BINS_PER_WIDTH,
    ]
    bins = (np.rint(coordinates).clip(-15, 15).astype(np.int64).T + 16) @ 32 ** np.arange(4)
    keys, counts = np.unique(owners[neighbours].astype(np.int64) * 32**4 + bins, return_counts=True)
    order = np.argsort(counts)[np.sum(counts < 2) :]  # Ascending, so that each photo keeps its best bin.
    return dict(zip((keys[order] // 32**4).tolist(), counts[order].tolist(), strict=True))
