"""The recipe from ImageNet to a full set of weights, its data manifest, and the comparison that ends a run."""

import hashlib
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hydra import compose, initialize_config_dir
from scipy import stats

from geoloc import GeolocError
from geoloc.cli.hydra_app import CONFIG_DIRECTORY
from geoloc.cli.train import train
from geoloc.runtime.weights import PRETRAINED_ENCODER, PRETRAINED_MATCHER, read_weights
from geoloc.search.acceptance import AcceptanceModel
from geoloc.training.data.site import Site
from geoloc.training.data.split import SiteSource, Split
from geoloc.training.encoder.comparison import describe_comparison
from geoloc.training.matcher import coarse_job
from geoloc.training.matcher.coarse_task import CoarseStageTask
from geoloc.training.recipe.manifest import verify_manifest
from geoloc.training.settings import ManifestEntry

TINY = [
    "seed=1",  # With the seed of the pretrained weights, the random initial weights would correlate with them.
    "data=generated",
    "data.count=5",
    "model.pretrained=false",
    "trainer.accelerator=cpu",
    "trainer.enable_progress_bar=false",
    *(
        f"recipe.{stage}.{setting}"
        for stage in ("encoder", "fine")
        for setting in ("trainer.max_epochs=1", "loader.batch_size=2", "loader.steps_per_epoch=2")
    ),
    "recipe.coarse.mining={trials:3,validation_trials:2}",
    "recipe.coarse.trainer.max_epochs=2",
    "recipe.acceptance.decision.trials=2",
]


def run_recipe(directory, *overrides):
    with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        train(compose("train", ["experiment=recipe_cpu", *overrides]), directory)


def test_interrupted_recipe_resumes_and_writes_new_weights(tmp_path, monkeypatch):
    def fail_in_second_epoch(task):
        if task.current_epoch == 1:
            raise RuntimeError("interrupted")

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="interrupted"):
        patch.setattr(CoarseStageTask, "on_train_epoch_start", fail_in_second_epoch)
        run_recipe(tmp_path, *TINY)
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("[ef]*/*.safetensors")}
    assert len(finished) == 2
    with pytest.raises(GeolocError, match="holds an earlier run"):
        run_recipe(tmp_path, *TINY)
    with pytest.raises(GeolocError, match="recipe is not as in"):
        run_recipe(tmp_path, *TINY, f"resume={tmp_path}", "recipe.fine.trainer.max_epochs=2")

    epochs = []
    monkeypatch.setattr(CoarseStageTask, "on_train_epoch_start", lambda task: epochs.append(task.current_epoch))
    monkeypatch.setattr(coarse_job, "mine_examples", Mock(side_effect=AssertionError("mined again")))
    run_recipe(tmp_path, *TINY, f"resume={tmp_path}")
    assert epochs == [1]
    assert finished == {path: path.stat().st_mtime_ns for path in finished}

    weights = {}
    for kind, pretrained_path in (("encoder", PRETRAINED_ENCODER), ("matcher", PRETRAINED_MATCHER)):
        weights[kind], pretrained = (
            read_weights(path, kind) for path in (tmp_path / pretrained_path.name, pretrained_path)
        )
        for name, tensor in pretrained.tensors.items():
            if tensor.ndim > 1 and tensor.size > 1000:
                pair = (torch.tensor(item).flatten().float() for item in (tensor, weights[kind].tensors[name]))
                assert torch.cosine_similarity(*pair, dim=0) < 0.3, name
    model = AcceptanceModel.from_weights(weights["encoder"], weights["matcher"])
    assert weights["matcher"].header["decision"] == weights["encoder"].header["decision"]
    assert abs(model.full[0] - AcceptanceModel.from_weights(pretrained, pretrained).full[0]) > 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], "naip-iowa is missing .*lbborkowski"),
        (["model=shipped"], "starts from ImageNet"),
        (["trainer=ddp"], "one process"),
        (["recipe.acceptance.decision.trials=0"], "recipe.acceptance.decision.restart"),
        (["recipe.fine.loader.batch_size=0"], "recipe.fine.loader.batch_size is 0"),
    ],
)
def test_recipe_rejects_invalid_input_before_writing(overrides, message, tmp_path):
    with pytest.raises(GeolocError, match=message):
        run_recipe(tmp_path, f"data.root={tmp_path}", *overrides)
    assert not any(tmp_path.iterdir())


def test_manifest_covers_every_source_with_files():
    with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        data = compose("train", ["data=aerial", "data.root=ROOT"]).data
    sites = {name: source.sites for name, source in data.sources.items() if name != "generated"}
    paths = {name: node.get("root") or node.dates[0] for name, node in sites.items()}
    assert paths == {name: f"ROOT/{entry.path}" for name, entry in data.manifest.items()}


@pytest.mark.parametrize("changed_name", ["2020.jpg", "2021.jpg"])
def test_verify_manifest_detects_changed_and_added_images(changed_name, tmp_path):
    (site := tmp_path / "town/site").mkdir(parents=True)
    (site / "2020.jpg").write_bytes(b"image")
    (site / "Thumbs.db").write_bytes(b"not an image")
    listing = f"{hashlib.sha256(b'image').hexdigest()}  site/2020.jpg\n"
    entry = ManifestEntry(path="town", origin="", terms="", sha256=hashlib.sha256(listing.encode()).hexdigest())
    verify_manifest(tmp_path, [entry])
    (site / changed_name).write_bytes(b"another image")
    with pytest.raises(GeolocError, match="town has the checksum"):
        verify_manifest(tmp_path, [entry])


@pytest.mark.parametrize(("gain", "conclusion"), [(0.02, "is better on"), (-0.02, "is worse on"), (0, "includes zero")])
def test_describe_comparison_gives_paired_interval(gain, conclusion):
    pretrained = np.linspace(0.2, 0.8, 10)
    trained = pretrained + gain + np.tile([0.01, -0.01], 5)
    low, high = stats.ttest_rel(100 * trained, 100 * pretrained).confidence_interval()
    description = describe_comparison(trained, pretrained, is_test_set=True)
    assert f"{low:+.1f} to {high:+.1f}" in description
    assert conclusion in description
    assert "chose the checkpoint" not in description


@pytest.mark.parametrize(("recalls", "conclusion"), [([0.5], "no confidence interval"), ([0.5, 0.6], "includes zero")])
def test_describe_comparison_handles_one_site_and_equal_encoders(recalls, conclusion):
    assert conclusion in describe_comparison(np.array(recalls), np.array(recalls), is_test_set=False)


@pytest.mark.parametrize(("test", "max_sites", "expected_count"), [(["site_1?"], 64, 10), ([], 20, 20), ([], 64, 0)])
def test_test_sites_neither_train_nor_validate(test, max_sites, expected_count):
    sources = {"town": SiteSource(1, [Site(f"site_{index}", 1, list) for index in range(100)])}
    split = Split(validation=[], validation_share=0.5, max_validation_sites=max_sites, test=test, exclude=[])
    training, validation = split(sources)
    names = {site.name for site in split.select_test_sites(sources, validation)}
    assert len(names) == expected_count
    assert not names & {site.name for site in training.sites + validation.sites}
