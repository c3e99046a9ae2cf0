"""Fitting of the acceptance model: a logistic regression for each stage, and thresholds for a target false-fix rate."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from geoloc.arrays import Array
from geoloc.search.acceptance import AcceptanceModel, CandidateFeatures, LogisticModel, ThirdStage, ViewFeatures
from geoloc.training.acceptance.records import TrialRecord

PRIOR_PRECISION = 0.25
"""A Gaussian prior with σ = 2 around the previous coefficients, which regularises a fit to few trials."""
RESTART_PRIOR_PRECISION = 0.01
"""σ = 10 for a fit from zero coefficients, because the bias of a fitted model is about -30."""
NEGATIVE_WEIGHT = 30
"""The sample weight of a false candidate, which concentrates the fit on the hardest negatives."""
TAIL_COUNT = 30
"""Thresholds are extrapolated from this many top off-map trials. Fewer are noisy, and more leave the tail."""
MIN_OFF_MAP_TRIALS = 500
"""With fewer off-map trials, no threshold may fall below its previous value."""
EARLY_STAGE_FRACTION = 0.25
"""The fraction of the false-fix rate that is allotted to each stage before the last."""
REJECT_MARGIN = 1.0
"""A stage's reject logit is this far below its lowest logit for any correct fix in the trials."""

type Sample = tuple[CandidateFeatures, bool]


def make_untrained_model(false_fix_rate: float) -> AcceptanceModel:
    """Return a model with zero coefficients, and with the strictest thresholds that `false_fix_rate` can need."""
    view = ViewFeatures._make([0.0] * len(ViewFeatures._fields))
    features = CandidateFeatures(0, 0, view, view)
    first_stage, second_stage = ([0.0] * len(features.to_vector(with_large)) for with_large in (False, True))
    max_logit = -math.log(false_fix_rate)
    third_stage = ThirdStage([0.0, 1.0, 0.0, 0.0], -max_logit, max_logit)  # It passes on the second stage's logit.
    return AcceptanceModel(
        first_stage, second_stage, -max_logit, max_logit, 1 - false_fix_rate, false_fix_rate, third_stage
    )


def fit_decision(
    trials: Sequence[TrialRecord],
    false_fix_rate: float,
    previous: AcceptanceModel,
    prior_precision: float = PRIOR_PRECISION,
) -> AcceptanceModel:
    """Return the model fitted to `trials` for `false_fix_rate`, with `previous` as the prior's mean."""
    # A mirrored frame of a symmetrical building is a true match, which the mirror check rejects, not its features.
    usable_trials = [
        trial for trial in trials if trial.on_map or not (previous.compute_log_odds(trial.mirrored) > 0).any()
    ]
    samples = [
        (features, label)
        for trial in usable_trials
        for features, label in zip(trial.evidence, trial.right, strict=True)
        if label is not None
    ]

    model = _fit_coefficients(samples, previous, prior_precision)
    return _fit_thresholds(replace(model, false_fix_rate=false_fix_rate), trials, samples)


def _fit_coefficients(samples: list[Sample], previous: AcceptanceModel, prior_precision: float) -> AcceptanceModel:
    """Return `previous` with the coefficients of each stage fitted to the `samples` that reached it."""

    def fit_stage(rows: list[tuple[float, ...]], prior: list[float]) -> list[float]:
        table = np.reshape(np.array(rows, float), (-1, len(prior) + 1))
        return _fit_logistic_regression(table[:, :-1], table[:, -1], np.array(prior), prior_precision).tolist()

    model = replace(
        previous,
        screening=fit_stage([(*features.to_vector(False), label) for features, label in samples], previous.screening),
        full=fit_stage(
            [(*features.to_vector(True), label) for features, label in samples if features.large], previous.full
        ),
    )
    if previous.third_stage is None:
        return model
    rows = [
        (*ThirdStage.build_vector(model.second_stage.compute_logit(features), features.correlations), label)
        for features, label in samples
        if features.correlations
    ]
    coefficients = fit_stage(rows, previous.third_stage.coefficients)
    return replace(model, third_stage=previous.third_stage._replace(coefficients=coefficients))


def _fit_thresholds(model: AcceptanceModel, trials: Sequence[TrialRecord], samples: list[Sample]) -> AcceptanceModel:
    """Return `model` with thresholds for its `false_fix_rate`. With few off-map `trials`, none is relaxed."""
    off_map, third_stage = [trial for trial in trials if not trial.on_map], model.third_stage
    has_few_trials = len(off_map) < MIN_OFF_MAP_TRIALS

    def estimate_accept_logit(cascade: AcceptanceModel, rate_fraction: float, previous_logit: float) -> float:
        confidences = np.array([trial.compute_max_wrong_confidence(cascade) for trial in off_map])
        logit = _extrapolate_tail_logit(confidences, rate_fraction * model.false_fix_rate)
        return max(logit, previous_logit if has_few_trials else 0)

    # The cascade grows by a stage at a time. It rejects nothing early, and never ends a search.
    cascade = replace(model, hopeless=math.inf, sure=math.inf, threshold=math.inf, third_stage=None)
    sure, last_fraction = estimate_accept_logit(cascade, EARLY_STAGE_FRACTION, model.sure), 1 - EARLY_STAGE_FRACTION
    cascade = replace(cascade, hopeless=-math.inf, sure=sure)
    if third_stage:
        max_logit = estimate_accept_logit(cascade, EARLY_STAGE_FRACTION, third_stage.max_logit)
        cascade = replace(cascade, third_stage=ThirdStage(third_stage.coefficients, -math.inf, max_logit))
        last_fraction -= EARLY_STAGE_FRACTION
    min_log_odds = estimate_accept_logit(cascade, last_fraction, _to_logit(model.threshold))
    fixes = [features for features, label in samples if label and cascade.compute_log_odds([features]) >= min_log_odds]

    def estimate_reject_logit(stage: LogisticModel, previous_logit: float) -> float:
        logits = [stage.compute_logit(features) for features in fixes if features.large or not stage.coefficients.large]
        return min([*logits, previous_logit + REJECT_MARGIN if has_few_trials else min_log_odds]) - REJECT_MARGIN

    if third_stage:
        min_logit = estimate_reject_logit(model.second_stage, third_stage.min_logit)
        third_stage = ThirdStage(third_stage.coefficients, min_logit, max(max_logit, min_log_odds))
    return replace(
        model,
        hopeless=estimate_reject_logit(model.first_stage, model.hopeless),
        sure=max(sure, min_log_odds),
        threshold=1 / (1 + math.exp(-min_log_odds)),
        third_stage=third_stage,
    )


def _fit_logistic_regression(features: Array, labels: Array, prior: Array, prior_precision: float) -> Array:
    """Return the MAP coefficients around `prior`, by Newton's method with a bounded step.

    The logits are offset by log(`NEGATIVE_WEIGHT`), so that the weighting does not bias them.
    """
    coefficients, sample_weights = prior.astype(float), np.where(labels, 1, NEGATIVE_WEIGHT)
    for _ in range(60):
        probabilities = np.exp(-np.logaddexp(0, math.log(NEGATIVE_WEIGHT) - features @ coefficients))
        gradient = features.T @ (sample_weights * (labels - probabilities)) + prior_precision * (prior - coefficients)
        variances = sample_weights * probabilities * (1 - probabilities)
        hessian = features.T * variances @ features + prior_precision * np.eye(len(prior))
        step = np.linalg.solve(hessian, gradient)
        coefficients += step / max(1, np.abs(features @ step).max(initial=0) / 4)
    return coefficients


def _extrapolate_tail_logit(confidences: Array, rate: float) -> float:
    """Return the logit that a fraction `rate` of trials exceeds, from an exponential fit to the top `confidences`."""
    if len(confidences) < MIN_OFF_MAP_TRIALS / 2:
        return 0.0
    start, *tail = sorted(map(_to_logit, confidences))[-TAIL_COUNT - 1 :]
    return start + (statistics.fmean(tail) - start) * math.log(TAIL_COUNT / len(confidences) / rate)


def _to_logit(probability: float) -> float:
    return math.log((probability + 1e-9) / (1 - probability + 1e-9))


def leave_each_group_out(
    trials: Sequence[TrialRecord],
    false_fix_rate: float,
    previous: AcceptanceModel,
    prior_precision: float = PRIOR_PRECISION,
) -> dict[str, AcceptanceModel]:
    """Return, for each group in `trials`, the model fitted to all other groups."""
    groups = dict.fromkeys(trial.group for trial in trials)
    return {
        group: fit_decision(
            [trial for trial in trials if trial.group != group], false_fix_rate, previous, prior_precision
        )
        for group in groups
    }


def describe_outcomes(trials: Sequence[TrialRecord], decision: AcceptanceModel) -> str:
    """Return a line that counts the outcomes of `trials` under `decision`."""
    on, off = (
        Counter(trial.classify_outcome(decision) for trial in trials if trial.on_map == on_map)
        for on_map in (True, False)
    )
    return (
        f"{on['right']} right and {on['wrong']} wrong of {on.total()} on the map, "
        f"{off['wrong']} false fixes of {off.total()} off it, at a threshold of {decision.threshold:.4f}"
    )
