from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from geoloc import GeolocError
from geoloc.search.acceptance import AcceptanceModel, CandidateFeatures, Correlations, ThirdStage, ViewFeatures
from geoloc.training.acceptance.fitting import fit_decision, leave_each_group_out
from geoloc.training.acceptance.records import TrialRecord, read_evidence, write_evidence

PREVIOUS = AcceptanceModel([0, 1, *[0] * 6], [0, 1, *[0] * 11], hopeless=-4, sure=5, threshold=0.9, false_fix_rate=0.01)


def make_trials(count, seed, group="a", negative_logit=0.0):
    """Return trials in which only the classifier's logits are informative, and the large view's more so.

    `negative_logit` is the mean logit of false candidates.
    """
    rng, trials = np.random.default_rng(seed), []

    def make_candidate(logit):
        small, large = (ViewFeatures(rng.normal(logit * gain), *rng.normal(size=4).tolist()) for gain in (0.7, 1))
        return CandidateFeatures(*rng.normal(size=2).tolist(), small, large)

    for index in range(count):
        right = [index % 4 == 0, False, False]
        candidates = [make_candidate(5 if item else negative_logit) for item in right]
        trials.append(TrialRecord(group, right[0], candidates, [0, 1, 2], right, [1, 3], []))
    return trials


def test_fit_recovers_informative_coefficients_and_keeps_false_fix_rate():
    decision = fit_decision(make_trials(6000, 0, negative_logit=2), 0.005, PREVIOUS)
    assert (decision.screening[3], decision.full[3], decision.full[8]) == pytest.approx((2.1, 2.1, 3), rel=0.25)
    assert np.abs(np.delete(decision.full, [0, 3, 8])).max() < 0.3
    outcomes = [
        trial.classify_outcome(decision) for trial in make_trials(4000, 1, negative_logit=2) if not trial.on_map
    ]
    assert 0 < outcomes.count("wrong") <= 2 * 0.005 * len(outcomes)


def test_informative_correlations_gain_fixes_at_the_same_false_fix_rate():
    def add_correlations(trials, seed):
        rng = np.random.default_rng(seed)
        for trial in trials:
            evidence = [
                features._replace(correlations=Correlations(rng.normal(), rng.normal(3 * is_right)))
                for features, is_right in zip(trial.evidence, trial.right, strict=True)
            ]
            yield replace(trial, evidence=evidence)

    fit_trials, test_trials = (list(add_correlations(make_trials(2000, n, negative_logit=3), n)) for n in (0, 1))
    outcomes = []
    for third_stage in (None, ThirdStage([0, 1, 0, 0], -4, 5)):
        decision = fit_decision(fit_trials, 0.005, replace(PREVIOUS, third_stage=third_stage))
        outcomes.append(Counter(trial.classify_outcome(decision) for trial in test_trials))
    assert outcomes[1]["right"] > 1.1 * outcomes[0]["right"]
    assert outcomes[1]["wrong"] <= 2 * 0.005 * len(test_trials)


def test_fit_on_few_trials_does_not_lower_thresholds():
    decision = fit_decision(make_trials(60, 0), 0.01, PREVIOUS)
    assert decision.threshold >= PREVIOUS.threshold - 1e-6
    assert decision.sure >= PREVIOUS.sure
    assert replace(fit_decision([], 0.01, PREVIOUS), threshold=PREVIOUS.threshold) == PREVIOUS


def test_leave_each_group_out_excludes_the_group():
    easy, hard = make_trials(300, 0, "easy"), make_trials(300, 1, "hard", negative_logit=3)
    assert leave_each_group_out(easy + hard, 0.01, PREVIOUS)["hard"] == fit_decision(easy, 0.01, PREVIOUS)


def test_evidence_round_trip_preserves_fit_and_rejects_truncation(tmp_path):
    write_evidence(path := tmp_path / "evidence.jsonl.gz", trials := make_trials(200, 0))
    first, second = (fit_decision(item, 0.01, PREVIOUS) for item in (trials, read_evidence(path)))
    assert first.full == pytest.approx(second.full, abs=0.01)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(GeolocError, match="evidence"):
        read_evidence(path)
