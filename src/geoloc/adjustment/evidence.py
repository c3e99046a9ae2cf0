"""The acceptance rule of a block: a sequential test on its photos' agreement with the map, over distinct ground.

Overlapping photos of one look-alike all match it. So a photo counts only as far as it shows ground that no
better-matching photo has shown.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy

from geoloc.arrays import Mask, Points
from geoloc.geometry.homography import apply
from geoloc.geometry.rectify import Footprint

PREDICTION_BONUS = 7.0
"""A photo's log-odds are calibrated for the best candidate of a whole map. At a single predicted pose, the same match
is this much more significant."""
MIN_PHOTO_SCORE, MAX_PHOTO_SCORE = -0.5, 8.0
"""A failed verification costs little, since true poses fail too on blank or changed ground."""
ACCEPT_SCORE, REJECT_SCORE = 13.0, -5.0
"""The first exceeds `MAX_PHOTO_SCORE`, so that no single match can carry a block."""
CONCLUSIVE_SCORE = 25.0
"""From here on, further photos do not change the confidence."""
FOOTPRINT_SAMPLES = np.stack(np.meshgrid(*[np.linspace(0.1, 0.9, 5)] * 2), axis=-1).reshape(-1, 2)


@dataclass(frozen=True)
class GroundScore:
    """The score of one photo's test against the map."""

    score: float
    footprint: Footprint
    points_m: Points
    """The ground that the score rests on."""


@dataclass
class BlockEvidence:
    """The tests of one block against the map."""

    score: float = 0.0
    """The log likelihood ratio of the block's pose being true. Once the block is accepted, it can only rise."""
    _tests: list[GroundScore] = field(default_factory=list)

    @property
    def is_accepted(self) -> bool:
        return self.score >= ACCEPT_SCORE

    @property
    def is_conclusive(self) -> bool:
        return self.score >= CONCLUSIVE_SCORE

    @property
    def is_rejected(self) -> bool:
        return self.score < REJECT_SCORE

    def compute_confidence(self, min_log_odds: float) -> float:
        """Return the probability that the block is true, on a scale that has `min_log_odds` at `ACCEPT_SCORE`."""
        return float(scipy.special.expit(min_log_odds + (self.score - ACCEPT_SCORE) / 2))

    def add_match(self, log_odds: float, footprint: Footprint, points_m: Points, is_seed: bool = False) -> None:
        """Record a photo whose map correspondences at `points_m` agree with the block. The seed was not predicted."""
        score = log_odds if is_seed else max(log_odds + PREDICTION_BONUS, MIN_PHOTO_SCORE)
        self._tests.append(GroundScore(min(score, MAX_PHOTO_SCORE), footprint, points_m))

    def add_failure(self, footprint: Footprint) -> None:
        """Record a photo that does not match the map at `footprint`."""
        visible = FOOTPRINT_SAMPLES[_contains_points(footprint.outline, FOOTPRINT_SAMPLES)]
        self._tests.append(GroundScore(MIN_PHOTO_SCORE, footprint, apply(footprint.unit_to_plane, visible)))

    def update_score(self) -> None:
        """Sum the scores of the tests so far."""
        if self._tests and not self.is_conclusive:
            score = sum_over_distinct_ground(sorted(self._tests, key=lambda test: -test.score))
            self.score = min(max(score, self.score) if self.score >= ACCEPT_SCORE else score, CONCLUSIVE_SCORE)


def sum_over_distinct_ground(tests: Sequence[GroundScore]) -> float:
    """Return the sum of the scores, each weighted by the fraction of its points that no earlier footprint covers."""
    points_m = np.concatenate([test.points_m for test in tests])
    counts = [len(test.points_m) for test in tests]
    owners, total = np.repeat(np.arange(len(tests)), counts), 0.0
    for row, test in enumerate(tests):
        total += test.score * np.count_nonzero(owners == row) / max(counts[row], 1)
        # Dropping the covered points keeps the time linear where all the footprints coincide, as in a hover.
        is_new = (owners > row) & ~_contains_points(test.footprint.outline_m, points_m)
        points_m, owners = points_m[is_new], owners[is_new]
        if not len(owners):
            break
    return float(total)


def _contains_points(polygon: Points, points: Points) -> Mask:
    """Return which of `points` lie inside the convex `polygon`."""
    edges, offsets = np.roll(polygon, -1, axis=0) - polygon, points[:, None] - polygon
    sides = edges[:, 0] * offsets[..., 1] - edges[:, 1] * offsets[..., 0]
    return (len(polygon) > 2) & ((sides >= 0).all(axis=1) | (sides <= 0).all(axis=1))
