"""The job that fits an acceptance model for new weights, and stores it in their header."""

import logging
import math
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from omegaconf import DictConfig

from geoloc.errors import GeolocError
from geoloc.index.reading import Index
from geoloc.locator import Locator
from geoloc.matching.loftr_aerial import LoftrAerialMatcher
from geoloc.runtime.embedder import Embedder, read_encoder
from geoloc.runtime.weights import FORMAT_VERSION, PRETRAINED_ENCODER, PRETRAINED_MATCHER, read_weights
from geoloc.search.acceptance import AcceptanceModel
from geoloc.search.verify import Verification
from geoloc.training.acceptance.fitting import (
    PRIOR_PRECISION,
    RESTART_PRIOR_PRECISION,
    describe_outcomes,
    fit_decision,
    leave_each_group_out,
    make_untrained_model,
)
from geoloc.training.acceptance.records import TrialRecord, make_exhaustive_model, read_evidence, write_evidence
from geoloc.training.factories import make_data_module
from geoloc.training.pairs.datamodule import PairDataModule
from geoloc.training.run_directory import select_settings
from geoloc.training.settings import TrainSettings
from geoloc.training.simulation.maps import SimulatedTrial
from geoloc.training.simulation.trials import CACHE_NAME, TrialCache, TrialRunner
from geoloc.validation import validate_config

log = logging.getLogger(__name__)

EVIDENCE_NAME = "evidence.jsonl.gz"
OFF_MAP_FRACTION = 0.5
BOOTSTRAP_FRACTION = 0.15
"""With `decision.restart`, a first model is fitted to this fraction of further trials. An untrained model never
triggers the checks of competitors and of the mirror image, so its records cannot fit the thresholds."""


def fit_acceptance_for_weights(
    config: DictConfig, data: PairDataModule | None, weights: Path, output_path: Path
) -> None:
    """Copy the encoder or matcher at `weights` to `output_path`, with an acceptance model fitted for it.

    The trials are those stored in `decision.evidence`, and `decision.trials` new ones on the validation sites.
    """
    settings, is_matcher = validate_config(config, TrainSettings).decision, output_path.name == PRETRAINED_MATCHER.name
    encoder = (settings.encoder or PRETRAINED_ENCODER) if is_matcher else weights
    matcher = LoftrAerialMatcher(weights if is_matcher else settings.matcher)
    if settings.restart:
        previous = make_untrained_model(settings.false_fix_rate)
    else:
        pretrained = read_weights(PRETRAINED_MATCHER, "matcher")
        previous = AcceptanceModel.from_weights(pretrained, pretrained)
    precision = RESTART_PRIOR_PRECISION if settings.restart else PRIOR_PRECISION
    cache_directory = output_path.with_name(CACHE_NAME)

    def record_trials(data: PairDataModule, model: AcceptanceModel, count: int, stream: int) -> list[TrialRecord]:
        runner = TrialRunner(data.validation_sites, data.augmentation, encoder, OFF_MAP_FRACTION, (config.seed, stream))
        cache_key = repr((select_settings(config), matcher.weights.digest, model))
        cache = TrialCache(cache_directory, cache_key, write_evidence, read_evidence)
        return runner.run_trials(count, partial(_record_trial, matcher, model), cache, "Fitting the acceptance model")

    trials = [trial for path in settings.evidence for trial in read_evidence(path)]
    if data and settings.trials:
        if settings.restart:
            bootstrap_trials = record_trials(data, previous, math.ceil(BOOTSTRAP_FRACTION * settings.trials), stream=3)
            fitted = fit_decision(bootstrap_trials, settings.false_fix_rate, previous, precision)
            previous = replace(previous, screening=fitted.screening, full=fitted.full, third_stage=fitted.third_stage)
        simulated = record_trials(data, previous, settings.trials, stream=2)  # Mining uses streams 0 and 1.
        write_evidence(output_path.with_name(EVIDENCE_NAME), simulated)
        trials += simulated
    if len(left_out := leave_each_group_out(trials, settings.false_fix_rate, previous, precision)) > 1:
        for group, decision in left_out.items():
            group_trials = [trial for trial in trials if trial.group == group]
            log.info("%s, left out of the fit: %s", group, describe_outcomes(group_trials, decision))
    decision = fit_decision(trials, settings.false_fix_rate, previous, precision)
    log.info("The decision in %s, on the trials that fitted it: %s", output_path, describe_outcomes(trials, decision))
    (matcher.weights if is_matcher else read_encoder(encoder)).write(
        output_path, decision=decision.to_header(matcher.weights), format_version=FORMAT_VERSION
    )
    shutil.rmtree(cache_directory, ignore_errors=True)


def refit_acceptance(config: DictConfig, directory: Path) -> None:
    """Run `experiment=decision`: fit for `decision.encoder` if it is set, and otherwise for the matcher."""
    settings = validate_config(config, TrainSettings).decision
    if not (settings.trials or settings.evidence):
        raise GeolocError("there is nothing to fit to; set decision.trials or decision.evidence")
    weights = settings.encoder or settings.matcher or PRETRAINED_MATCHER
    output_path = directory / (PRETRAINED_ENCODER if settings.encoder else PRETRAINED_MATCHER).name
    fit_acceptance_for_weights(config, make_data_module(config) if settings.trials else None, weights, output_path)


def _record_trial(
    matcher: LoftrAerialMatcher,
    model: AcceptanceModel,
    index: Index,
    embedder: Embedder,
    trial: SimulatedTrial,
    _rng: np.random.Generator,
) -> list[TrialRecord]:
    locator, on_map = Locator(index, embedder, matcher, make_exhaustive_model(model)), trial.unit_to_plane is not None
    return [TrialRecord.record_search(locator, trial.frame, "simulated", on_map, partial(_is_correct, trial))]


def _is_correct(trial: SimulatedTrial, verified: Verification) -> bool:
    return trial.is_true_candidate(verified.candidate)
