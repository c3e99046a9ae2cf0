"""The acceptance rule: which candidates are verified, their log-odds, and when the search accepts one or stops.

The coefficients and thresholds of `AcceptanceModel` are fitted, and stored in the header of the weights.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from geoloc.arrays import Array
from geoloc.errors import GeolocError
from geoloc.runtime.weights import Weights

MAX_VERIFIED_PER_ROUND, RUNNER_UP_SCORE_FRACTION = 2, 0.9
"""A round's second candidate is verified if it has this fraction of the first's score. The true one is rarely lower."""
MIN_PROMINENCE = 1.2
"""Where the telemetry is trusted, a candidate after the first round needs this multiple of the mean score of the next
three. That rejects about 70 % of false candidates before their verification, and few that would be accepted."""
COMPETITOR_SCORE_FRACTION = 0.7
"""The best candidate's competitors are verified from this fraction of its score. It is low because the view was
rectified for the best candidate."""
MIRRORED_SCORE_FRACTION = 0.6
"""The same for the mirror image. It is lower still, because a steered view loses matches."""
MIN_STEERED_MIRROR_LOGIT = 7
"""Below this first-stage logit, the mirror image is searched for without steering, unless the batch has confirmed its
telemetry. Mirrored photos of a symmetrical building rarely reach it, and most true first views do."""
COMPETITOR_CHECK_CONFIDENCE = 0.5
"""Above this confidence, the best candidate's competitors and the frame's mirror image are verified."""
MIN_CLASSIFIER_LOGIT = -1.9
"""A candidate is dropped if the match classifier gives either view less. This saves most of the work of a refusal."""


class ViewFeatures(NamedTuple):
    """The features of one aligned view. Counts and scores are stored as log(1 + x)."""

    classifier_logit: float
    """The match classifier's logit that the frame shows this ground."""
    score: float
    """The spread score of the cells that agree on one transform."""
    distractor_score: float
    """The mean score of the view's best other candidates, which estimates what a false match scores on this frame."""
    distractor_votes: float
    """The mean votes of those candidates. A frame that shows a common pattern gives them many."""
    inliers: float
    """The soft count of the fine stage's matches that are confident and fit one homography."""


class Correlations(NamedTuple):
    """The margins by which a converged view's cells resemble their aligned map cells more than any others."""

    encoder: float
    second_encoder: float


class CandidateFeatures(NamedTuple):
    """The features of one verified candidate."""

    telemetry_agreement: float
    """The log likelihood ratio of the candidate's heading, scale and pitch under the telemetry."""
    cell_count: float
    """The log of the number of cells in the view, because a larger view scores higher anywhere."""
    small: ViewFeatures
    large: ViewFeatures | None = None
    """Measured only where the first stage is undecided."""
    correlations: Correlations | None = None
    """Measured only where the second stage is undecided too."""

    @classmethod
    def from_json(cls, stored: Sequence[Any]) -> CandidateFeatures:
        telemetry_agreement, cell_count, small, large, correlations = stored
        optional = large and ViewFeatures(*large), correlations and Correlations(*correlations)
        return cls(telemetry_agreement, cell_count, ViewFeatures(*small), *optional)

    def to_vector(self, with_large: bool) -> tuple[float, ...]:
        """Return the feature vector of the first stage or, `with_large`, the second. It starts with 1 for the bias."""
        large = self.large if with_large and self.large else ()
        return 1, self.telemetry_agreement, self.cell_count, *self.small, *large


@dataclass(frozen=True)
class LogisticModel:
    """One stage of the cascade. Each coefficient has the name of its feature, as in `coefficients.small.inliers`."""

    bias: float
    coefficients: CandidateFeatures

    @classmethod
    def from_vector(cls, vector: Sequence[float]) -> LogisticModel:
        """Name the entries of a stored coefficient vector, which is in the order of `CandidateFeatures.to_vector`."""
        bias, telemetry_agreement, cell_count, *views = vector
        size = len(ViewFeatures._fields)
        small, large = ViewFeatures(*views[:size]), ViewFeatures(*views[size:]) if views[size:] else None
        return cls(bias, CandidateFeatures(telemetry_agreement, cell_count, small, large))

    @cached_property
    def _vector(self) -> tuple[float, ...]:
        return self.bias, *self.coefficients.to_vector(with_large=True)[1:]

    def compute_logit(self, features: CandidateFeatures) -> float:
        return math.sumprod(self._vector, features.to_vector(self.coefficients.large is not None))


class ThirdStage(NamedTuple):
    """The stage that revises the second stage's logit, from `min_logit` up to `max_logit`, with `Correlations`."""

    coefficients: list[float]
    """In the order of `build_vector`."""
    min_logit: float
    max_logit: float

    @staticmethod
    def build_vector(second_stage_logit: float, correlations: Correlations) -> tuple[float, ...]:
        return 1, second_stage_logit, *correlations


@dataclass(frozen=True)
class AcceptanceModel:
    """A cascade of logistic regressions, over a candidate's small view, its large view and its correlations.

    The names of the fitted fields are keys in the header of the weights.
    """

    screening: list[float]
    """The coefficient vector of `first_stage`."""
    full: list[float]
    """The coefficient vector of `second_stage`."""
    hopeless: float
    """The reject logit: below it, the first stage's logit is final."""
    sure: float
    """The accept logit: from it upwards, the first stage's logit is final."""
    threshold: float
    """The minimum confidence of a fix."""
    false_fix_rate: float
    """The fraction of off-map frames that get a fix, for which `threshold` was fitted."""
    third_stage: ThirdStage | None = None
    prior_log_odds: float = 0
    """Added to every candidate's log-odds, for a frame that was altered on a guess."""

    @cached_property
    def first_stage(self) -> LogisticModel:
        return LogisticModel.from_vector(self.screening)

    @cached_property
    def second_stage(self) -> LogisticModel:
        return LogisticModel.from_vector(self.full)

    @cached_property
    def without_early_acceptance(self) -> AcceptanceModel:
        """The cascade that runs every stage on each candidate that it does not reject."""
        third_stage = self.third_stage and self.third_stage._replace(max_logit=math.inf)
        return replace(self, sure=math.inf, third_stage=third_stage)

    @property
    def min_log_odds(self) -> float:
        """`threshold` as log-odds."""
        return math.log(self.threshold / (1 - self.threshold))

    @property
    def max_log_odds(self) -> float:
        """The fit cannot resolve higher odds, so two clusters that both reach these are equally probable."""
        return -math.log(self.false_fix_rate)

    def compute_first_stage_logit(self, features: CandidateFeatures) -> float:
        """Return the first stage's logit."""
        return float(self.first_stage.compute_logit(features))

    def needs_second_stage(self, features: CandidateFeatures) -> bool:
        return self.hopeless <= self.compute_first_stage_logit(features) < self.sure - self.prior_log_odds

    def needs_third_stage(self, features: CandidateFeatures) -> bool:
        if not (self.third_stage and features.large and self.needs_second_stage(features)):
            return False
        _, min_logit, max_logit = self.third_stage
        return min_logit <= self.second_stage.compute_logit(features) < max_logit - self.prior_log_odds

    def compute_log_odds(self, candidates: Sequence[CandidateFeatures]) -> Array:
        """Return the log-odds that each of `candidates` is correct, regardless of the others."""
        return np.array(list(map(self._compute_last_stage_logit, candidates))) + self.prior_log_odds

    def _compute_last_stage_logit(self, features: CandidateFeatures) -> float:
        if not (features.large and self.needs_second_stage(features)):
            return self.compute_first_stage_logit(features)
        logit = self.second_stage.compute_logit(features)
        if self.third_stage and features.correlations and self.needs_third_stage(features):
            return math.sumprod(self.third_stage.coefficients, ThirdStage.build_vector(logit, features.correlations))
        return logit

    def to_header(self, matcher: Weights) -> dict[str, Any]:
        """Return the header entry of this model, with the digest of the `matcher` that it was fitted for."""
        fitted = {name: value for name, value in asdict(self).items() if name != "prior_log_odds"}
        return fitted | {"matcher": matcher.digest}

    @classmethod
    def from_weights(cls, encoder: Weights, matcher: Weights) -> AcceptanceModel:
        """Return the model in the header of `encoder` if it was fitted for `matcher`, and otherwise the matcher's."""
        for weights in (encoder, matcher):
            if (stored := dict(weights.header.get("decision", {}))) and stored.pop("matcher") == matcher.digest:
                third_stage = stored.pop("third_stage", None)
                return cls(**stored, third_stage=third_stage and ThirdStage(*third_stage))
        raise GeolocError(f"{matcher.path} has no fitted decision; give it one with train.py experiment=decision")


@dataclass(frozen=True)
class AcceptanceResult:
    """The result of the acceptance rule for the candidates verified so far."""

    best_index: int | None = None
    """The index of the most probable candidate."""
    confidence: float = 0.0
    accepted: bool = False
    ambiguous: bool = False
    """The best candidate would be accepted if it had no competitor."""
    mirrored: bool = False
    """A mirror image of the frame matches with certainty, and better than the frame does."""

    @property
    def is_final(self) -> bool:
        """Whether the search stops."""
        return self.accepted or self.mirrored

    @property
    def needs_competitor_check(self) -> bool:
        return self.confidence > COMPETITOR_CHECK_CONFIDENCE


def decide_acceptance(
    candidates: Sequence[CandidateFeatures],
    cluster_ids: Sequence[int],
    mirrored: Sequence[CandidateFeatures],
    model: AcceptanceModel,
) -> AcceptanceResult:
    """Weigh the best of `candidates` against every other cluster, the `mirrored` candidates, and no match at all."""
    if not candidates:
        return AcceptanceResult()
    log_odds = model.compute_log_odds(candidates)
    best = int(log_odds.argmax())
    contested = compute_contested_log_odds(candidates, cluster_ids, mirrored, model)[best]
    confidence, uncontested = np.exp(-np.logaddexp(0, [-contested, -log_odds[best]])).tolist()
    best_log_odds, *mirror_log_odds = model.without_early_acceptance.compute_log_odds([candidates[best], *mirrored])
    is_mirrored = any(other > max(best_log_odds, model.max_log_odds) for other in mirror_log_odds)
    accepted = confidence >= model.threshold
    return AcceptanceResult(best, confidence, accepted, not accepted and uncontested >= model.threshold, is_mirrored)


def compute_contested_log_odds(
    candidates: Sequence[CandidateFeatures],
    cluster_ids: Sequence[int],
    mirrored: Sequence[CandidateFeatures],
    model: AcceptanceModel,
) -> Array:
    """Return each candidate's log-odds against the other clusters, the `mirrored` candidates, and no match at all."""
    log_odds = model.compute_log_odds(candidates)
    capped, is_member = np.minimum(log_odds, model.max_log_odds), np.equal.outer(list({*cluster_ids}), cluster_ids)
    cluster_log_odds = np.where(is_member, capped, -np.inf).max(axis=1, keepdims=True, initial=-np.inf)
    competitors = np.logaddexp.reduce(np.where(is_member, -np.inf, cluster_log_odds))
    log_odds_against = np.logaddexp(-log_odds, competitors - capped)
    if mirrored:  # Only the last stage can rank a symmetrical building against its mirror image.
        compute_last_stage = model.without_early_acceptance.compute_log_odds
        mirror_log_ratios = np.logaddexp.reduce(compute_last_stage(mirrored)) - compute_last_stage(candidates)
        log_odds_against = np.logaddexp(log_odds_against, mirror_log_ratios)
    return np.asarray(-log_odds_against)
