"""Anchors a block by weak candidates that agree through its ties, where none is strong enough to seed it.

The block is first reconstructed on a plane of its own. Each candidate then implies a similarity from that plane to the
map. A consensus is accepted by an a-contrario test: chance would rarely make so many agree on distinct ground.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy

from geoloc.adjustment.block import CONTROL_INLIER_PX, MAX_MISCLOSURE, MIN_CONTROL_POINTS, Block
from geoloc.adjustment.evidence import GroundScore, sum_over_distinct_ground
from geoloc.arrays import Mask
from geoloc.geometry.homography import apply
from geoloc.geometry.matches import GroundMatches
from geoloc.search.search import MapEvidence

MIN_LOG_ODDS, MAX_SEEDS = -5.0, 100
MAX_DISTANCE, DRIFT = 6, 0.1
"""Candidates are compared up to this many footprints apart, and may disagree by this fraction of their distance."""
MAX_LOG_FACTOR = 0.3
"""They must also agree in heading (radians) and in log scale to within this."""
MATCHABLE_FRACTION = 1 / 3
"""False candidates gather on this fraction of the map, such as its roads, and so agree more often than at random."""
MAX_FALSE_ALARMS = 2e-3
"""The expected number of consensuses as good as the best one, in a block that is not on the map."""
MIN_LEAD = 2.0
"""The best consensus must cover this many more footprints than any other. Along a road, many are nearly equal."""


@dataclass(frozen=True)
class Consensus:
    """The similarity `factor` z + `offset_m` from a block's own plane to the map, and the matches that agree on it."""

    factor: complex
    offset_m: complex
    controls: list[tuple[int, GroundMatches]]


@dataclass(frozen=True)
class _Vote:
    """One candidate. Positions are complex numbers, east + i north."""

    photo: int
    matches: GroundMatches
    ground: GroundScore
    factor: complex
    in_block_m: complex
    in_map_m: complex


def find_consensus(block: Block, searches: Mapping[int, MapEvidence], map_area_m2: float) -> Consensus | None:
    """Return the consensus of the `searches` of the unanchored `block`'s photos, or None if chance can explain it."""
    votes = _collect_votes(block, searches)
    factors, in_block_m, in_map_m = np.array([(v.factor, v.in_block_m, v.in_map_m) for v in votes]).reshape(-1, 3).T
    consensuses: list[tuple[float, float, _Vote, Mask]] = []
    for rank, seed in enumerate(votes[:MAX_SEEDS], 1):
        side_m, offsets_m = math.sqrt(seed.ground.footprint.area_m2), in_block_m - seed.in_block_m
        is_comparable = np.abs(np.log(factors / seed.factor)) < MAX_LOG_FACTOR
        is_comparable &= np.abs(offsets_m) < MAX_DISTANCE * side_m
        tolerances_m = abs(seed.factor) * (MAX_MISCLOSURE * side_m + DRIFT * np.abs(offsets_m))
        agrees = is_comparable & (np.abs(in_map_m - seed.in_map_m - seed.factor * offsets_m) < tolerances_m)
        agreeing = [votes[row].ground for row in np.flatnonzero(agrees) if row != rank - 1]
        support = sum_over_distinct_ground([seed.ground, *agreeing]) - 1
        expected = math.pi * np.square(tolerances_m[is_comparable]).sum() / (MATCHABLE_FRACTION * map_area_m2)
        # Each seed is a chance of a false alarm. The better ones get more of the budget, by the harmonic series.
        false_alarms = rank * math.log1p(MAX_SEEDS) * scipy.special.gammainc(support + 1e-9, expected)
        consensuses.append((false_alarms, support, seed, agrees))
    if not consensuses:
        return None
    false_alarms, support, seed, agrees = min(consensuses, key=lambda consensus: consensus[0])
    rival_support = max((other[1] for other in consensuses if not (other[3] & agrees).any()), default=0)
    if false_alarms > MAX_FALSE_ALARMS or support < rival_support + MIN_LEAD:
        return None
    factor, offset_m = np.linalg.lstsq(np.vander(in_block_m[agrees], 2), in_map_m[agrees])[0]
    return Consensus(factor, offset_m, [(votes[row].photo, votes[row].matches) for row in np.flatnonzero(agrees)[::-1]])


def _collect_votes(block: Block, searches: Mapping[int, MapEvidence]) -> list[_Vote]:
    """Return a vote for each plausible candidate of the block's photos, the most probable first."""
    candidates = [(photo, each) for photo in block.cameras for each in searches[photo].candidates]
    votes = []
    for photo, candidate in sorted(candidates, key=lambda pair: -pair[1].log_odds):
        inliers, footprint = candidate.matches.select_inliers(CONTROL_INLIER_PX), block.compute_footprint(photo)
        if candidate.log_odds >= MIN_LOG_ODDS and len(inliers.in_unit) >= MIN_CONTROL_POINTS and footprint.area_m2:
            points_m = apply(footprint.unit_to_plane, inliers.in_unit)
            in_block_m, in_map_m = points_m @ (1, 1j), inliers.on_plane_m @ (1, 1j)
            factor = np.linalg.lstsq(np.vander(in_block_m, 2), in_map_m)[0][0]
            ground = GroundScore(1, footprint, points_m)
            votes.append(_Vote(photo, candidate.matches, ground, factor, in_block_m.mean(), in_map_m.mean()))
    return votes
