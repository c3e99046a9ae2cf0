"""Tests that training writes weights with their own acceptance model, and that a locator opens them."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from hydra import compose, initialize_config_dir
from hydra.utils import instantiate
from pytorch_lightning import seed_everything

from geoloc import Fix, Locator
from geoloc.cli.hydra_app import CONFIG_DIRECTORY
from geoloc.cli.train import train
from geoloc.models.loftr_aerial import LoftrAerial
from geoloc.runtime.weights import PRETRAINED_ENCODER, read_weights
from geoloc.search.acceptance import AcceptanceModel
from geoloc.training.acceptance.records import read_evidence

EVIDENCE_PATHS = sorted(map(str, (Path(__file__).parents[2] / "bench").glob("evidence*.jsonl.gz")))
TINY = "data.sources.generated.sites.count=12", "split.validation_share=0.5", "logger=csv"
SHORT = "trainer.max_epochs=1", "trainer.enable_progress_bar=false", "trainer.accelerator=cpu", "loader.batch_size=2"


def run_training(directory, *overrides):
    """Run the job that `overrides` configure, and return its config."""
    with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        train(config := compose("train", [*TINY, *overrides]), directory)
    return config


def test_refit_on_stored_evidence_reproduces_pretrained_model(locator, index_path, tmp_path):
    run_training(tmp_path, "experiment=decision", "decision.trials=0", f"decision.evidence={EVIDENCE_PATHS}")
    fitted = Locator.open(index_path, matcher_weights=tmp_path / "matcher.safetensors").acceptance_model
    for name in ("screening", "full", "hopeless", "sure"):
        assert getattr(fitted, name) == pytest.approx(getattr(locator.acceptance_model, name), rel=0.01, abs=0.05)
    assert fitted.threshold == pytest.approx(locator.acceptance_model.threshold, abs=0.003)
    for value, expected in zip(fitted.third_stage, locator.acceptance_model.third_stage, strict=True):
        assert value == pytest.approx(expected, rel=0.01, abs=0.05)


def test_refit_for_encoder_stores_its_simulated_trials(locator, tmp_path):
    run_training(tmp_path, "experiment=decision", "decision.trials=6", f"decision.encoder='{PRETRAINED_ENCODER}'")
    trials = read_evidence(tmp_path / "evidence.jsonl.gz")
    assert len(trials) == 6
    assert any(trial.evidence for trial in trials)
    assert not any(True in trial.right for trial in trials if not trial.on_map)
    fitted = AcceptanceModel.from_weights(
        read_weights(tmp_path / "encoder.safetensors", "encoder"), locator.verifier.weights
    )
    assert fitted.screening != locator.acceptance_model.screening
    has_large_view = any(features.large for trial in trials for features in trial.evidence)
    assert (fitted.full != locator.acceptance_model.full) == has_large_view
    assert fitted.threshold >= locator.acceptance_model.threshold - 1e-6


def test_fine_stage_training_improves_random_weights(index_path, photograph, tmp_path):
    overrides = "experiment=loftr_seasonal", "task.restart=true", "augment=geometric", "loader.steps_per_epoch=60"
    config = run_training(tmp_path, *overrides, *SHORT, "decision.trials=0")
    seed_everything(config.seed)
    networks = instantiate(config.task).network, LoftrAerial.load(tmp_path / "matcher.safetensors")
    # Parameters are compared, because a forward pass alone changes the statistics of batch norms.
    initial, trained = (torch.cat([tensor.flatten() for tensor in network.fine.parameters()]) for network in networks)
    assert (trained - initial).abs().mean() > 1e-3
    initial_score, final_score = pd.read_csv(tmp_path / "metrics/version_0/metrics.csv")["val/score"].dropna()
    assert final_score > initial_score + 0.05
    locator = Locator.open(index_path, matcher_weights=tmp_path / "matcher.safetensors")
    assert isinstance(locator.locate(photograph()[0]), Fix)


def test_coarse_stage_trains_on_mined_examples(locator, index_path, photograph, tmp_path):
    mining = "mining.trials=16", "mining.validation_trials=2", "trainer.max_epochs=3"
    run_training(tmp_path, "experiment=judge", *SHORT, *mining, "decision.trials=0")
    trained = Locator.open(index_path, matcher_weights=tmp_path / "matcher.safetensors")
    assert trained.verifier.weights.digest != locator.verifier.weights.digest
    assert (
        trained.trace(photograph()[0], widen=False).search_result.best.features.small.classifier_logit != 0
    )  # The untrained classifier returns 0.
