import csv
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
import torch
from hydra import compose, initialize_config_dir
from hydra.utils import get_method, instantiate
from omegaconf import OmegaConf
from safetensors.torch import load_file

from geoloc import GeolocError, build_index
from geoloc.cli.hydra_app import CONFIG_DIRECTORY
from geoloc.cli.train import train
from geoloc.index.cells import CELL_PX
from geoloc.models.encoder import PRETRAINED_ENCODER, Encoder
from geoloc.training.augmentation.pipeline import EFFECTS
from geoloc.training.data.site import Site
from geoloc.training.data.split import SiteSource, Split
from geoloc.training.encoder.losses import LOGIT_DTYPES, InfoNceLoss
from geoloc.training.factories import make_data_module
from geoloc.training.pairs import contact_sheet
from geoloc.training.pairs.cells import (
    CellPairs,
    compute_cell_centres,
    find_shared_cells,
    sample_maps,
    split_into_lattices,
)
from geoloc.training.pairs.datamodule import GROUP_BATCHES
from geoloc.training.settings import TrainSettings
from geoloc.validation import validate_config

TRAIN = Path(__file__).parents[2] / "train.py"
TINY = [
    "data.sources.generated.sites.count=6",
    "model.pretrained=false",
    "loader.batch_size=2",
    "loader.steps_per_epoch=2",
    "trainer.max_epochs=1",
    "trainer.enable_progress_bar=false",
    "trainer.log_every_n_steps=1",
    "trainer.accelerator=cpu",
    "decision.trials=0",
]


def compose_config(*overrides, tiny=TINY):
    with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        return compose("train", [*tiny, "logger=csv", *overrides])


def build_command(directory, *overrides):
    return [sys.executable, TRAIN, *TINY, f"hydra.run.dir={directory}", *overrides]


def write_sites(directory, shapes):
    """Write a site of smooth noise for each of `shapes`."""
    for index, shape in enumerate(shapes):
        (directory / f"site_{index}").mkdir(parents=True)
        noise = np.random.default_rng(index).integers(20, 255, (shape[0] // 6, shape[1] // 6, 3), np.uint8)
        cv2.imwrite(str(directory / f"site_{index}/2020.png"), cv2.resize(noise, shape[::-1]))


def read_metric_rows(directory, column):
    files = sorted(directory.glob("metrics/*/metrics.csv"))
    return [row for file in files for row in csv.DictReader(file.read_text().splitlines()) if row.get(column)]


@pytest.mark.parametrize("experiment", sorted(path.stem for path in (CONFIG_DIRECTORY / "experiment").iterdir()))
def test_every_experiment_composes_a_valid_config(experiment):
    with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        config = compose("train", [f"experiment={experiment}", "++data.root=data"])
    assert callable(get_method(config.job))
    assert validate_config(config, TrainSettings).loader.batch_size == config.loader.batch_size


@pytest.mark.parametrize(
    "overrides",
    [["loss.mining=hard", "model=mobilenet"], ["experiment=infonce_seasonal"], ["experiment=place_seasonal"]],
)
def test_each_loss_writes_an_encoder_that_indexes(overrides, landscape, tmp_path):
    train(compose_config(*overrides), tmp_path)
    assert all(np.isfinite(float(row["train/loss"])) for row in read_metric_rows(tmp_path, "train/loss"))
    area = landscape.write_map(tmp_path / "map.tif", landscape.grid(100, 100, 0.5))
    assert build_index(area, tmp_path / "index", encoder=tmp_path / "encoder.safetensors").tiles[0] > 500


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("loss.mining=easy", "loss.mining is easy"),
        ("split.validation=chico", "split.validation is chico"),
        ("split.exclude=chico", "split.exclude is chico"),
        ("loader.memory_gb=0", "loader.memory_gb is 0"),
        ("loader.batch_size=2.5", "loader.batch_size is 2.5"),
        ("augment.geometry.max_resolution_m=inf", "augment.geometry.max_resolution_m is inf"),
        ("augment.geometry.coarseness=[0,1]", "augment.geometry.coarseness is 0"),
        ("data.sources.generated.weight=0", "data.sources.generated.weight is 0"),
        ("task.learning_rate=null", "task.learning_rate is None"),
        ("decision.evidence=[missing.gz]", "decision.evidence is .*missing.gz"),
        ("decision.restart=true", "decision.restart is True; that needs decision.trials"),
        ("decision.matcher=missing", "decision.matcher is missing"),
    ],
)
def test_train_rejects_invalid_setting_before_writing(override, message, tmp_path):
    with pytest.raises(GeolocError, match=message):
        train(compose_config(override), tmp_path)
    assert not any(tmp_path.iterdir())


def test_fine_tuning_starts_from_the_given_encoder(tmp_path):
    settings = compose_config("trainer.max_epochs=0")
    settings.model = OmegaConf.load(CONFIG_DIRECTORY / "model/shipped.yaml")
    train(settings, tmp_path)
    assert torch.equal(
        Encoder.load(tmp_path / "encoder.safetensors").head.weight, Encoder.load(PRETRAINED_ENCODER).head.weight
    )


@pytest.mark.parametrize("loss", ["triplet", "infonce", "place"])
def test_loss_is_lower_for_corresponding_cells(loss):
    pairs = next(iter(make_data_module(compose_config()).train_dataloader()))
    encoder, loss = Encoder.load(), instantiate(compose_config(f"loss={loss}").loss)
    anchors, positives = encoder(pairs.anchor, pairs.anchor_mask), encoder(pairs.positive, pairs.positive_mask)
    matching, mismatched = (loss(pairs, anchors, item, 0) for item in (positives, positives.flip(2, 3)))
    assert matching < mismatched


def test_infonce_memory_mines_negatives_only_from_other_sites():
    pairs, encoder = (
        next(iter(make_data_module(compose_config("loader.batch_size=4")).train_dataloader())),
        Encoder.load(),
    )
    with torch.no_grad():
        embeddings = encoder(pairs.anchor, pairs.anchor_mask), encoder(pairs.positive, pairs.positive_mask)

    def measure_loss_increase(sites):
        loss = InfoNceLoss(0.07, memory_batches=1)
        before = loss(pairs._replace(site=sites), *embeddings, 0)
        return float(loss(pairs, *embeddings, 1) - before)

    assert 0 <= 4 * measure_loss_increase(pairs.site) < measure_loss_increase(pairs.site + 1000)


def test_infonce_gradient_of_a_large_batch_survives_gpu_precision(monkeypatch):
    torch.manual_seed(0)
    cell_count, gpu_cell_count = 256, 8000
    anchors, positives = torch.nn.functional.normalize(1 + torch.randn(2, cell_count, 16), dim=2)
    cells = CellPairs(anchors.requires_grad_(), positives, torch.arange(cell_count), torch.ones(cell_count, dtype=bool))

    def compute_gradient(dtype):
        monkeypatch.setitem(LOGIT_DTYPES, "cpu", dtype)
        # The gradient of each negative's logit falls with the square of the cell count.
        loss = InfoNceLoss(0.07)._compute_loss(cells) * (cell_count / gpu_cell_count) ** 2
        return torch.autograd.grad(loss, cells.anchors)[0]

    expected = compute_gradient(torch.float32)
    assert (compute_gradient(LOGIT_DTYPES["cuda"]) - expected).norm() < 0.02 * expected.norm()


def test_classification_loss_revisits_classes_and_accumulates_centres():
    settings = compose_config("loss=place", "loss.visits=2", "augment=geometric", "loader.steps_per_epoch=9")
    batches, loss = list(make_data_module(settings).train_dataloader()), instantiate(settings.loss)
    first, revisit, next_group = batches[::GROUP_BATCHES]
    encoder = Encoder.load().requires_grad_(False)
    references = [encoder(item.positive, item.positive_mask) for item in (first, revisit, next_group)]
    assert [float((item * references[0]).sum(1).mean()) > 0.3 for item in references] == [True, True, False]
    assert not torch.equal(first.anchor, revisit.anchor)
    loss(first, encoder(first.anchor, first.anchor_mask), encoder(first.positive, first.positive_mask), 0)
    embeddings = encoder(revisit.anchor, revisit.anchor_mask), encoder(revisit.positive, revisit.positive_mask)
    assert loss(revisit, *embeddings, GROUP_BATCHES) < loss(revisit, *embeddings, 2 * GROUP_BATCHES)


def test_run_logs_gain_and_throughput_and_rejects_changed_resume(tmp_path, caplog):
    caplog.set_level("INFO", "geoloc")
    train(compose_config(), tmp_path)
    scores = [float(row["val/score"]) for row in read_metric_rows(tmp_path, "val/score")]
    assert len(scores) == 2
    assert f"was {scores[0]:.1%} before the first step" in caplog.text
    [throughput] = read_metric_rows(tmp_path, "train/pairs_per_s")
    assert 0 < float(throughput["train/data_wait_fraction"]) < 1
    assert f"{float(throughput['train/pairs_per_s']):.1f} pairs/s" in caplog.text
    assert "for the pretrained encoder" in caplog.text
    assert "also chose the checkpoint" in caplog.text
    with pytest.raises(GeolocError, match="loss is not as in"):
        train(compose_config(f"resume={tmp_path}", "loss=infonce"), tmp_path)


def test_resume_without_checkpoint_keeps_existing_weights(tmp_path):
    (tmp_path / "encoder.safetensors").write_text("weights")
    with pytest.raises(GeolocError, match=r"no last\.ckpt"):
        train(compose_config(f"resume={tmp_path}"), tmp_path)
    assert (tmp_path / "encoder.safetensors").read_text() == "weights"


def test_pair_homography_maps_anchor_onto_positive():
    data = make_data_module(compose_config("augment=geometric", "loader.batch_size=8"))
    sites = data.training_sites.sites
    sites[:] = [Site(site.name, site.resolution_m, [cv2.blur(site.load()[0], (9, 9))].copy) for site in sites]
    pairs = next(iter(data.train_dataloader()))
    in_positive, shared = find_shared_cells(pairs)
    anchor = torch.nn.functional.avg_pool2d(pairs.anchor[..., 3:, 3:].float(), 2, 8).permute(0, 2, 3, 1)
    assert (sample_maps(pairs.positive, in_positive, pairs.positive.shape[-1]) - anchor)[shared].abs().mean() < 1


def test_lattices_contain_no_overlapping_cells():
    pairs = next(iter(make_data_module(compose_config("loader.batch_size=12")).train_dataloader()))
    assert len(pairs.site.unique()) < 12
    positions_px = compute_cell_centres(16, 16, torch.device("cpu")).permute(2, 0, 1).expand(12, -1, -1, -1)
    for cells in split_into_lattices(pairs, positions_px, torch.zeros(12, 2, 22, 22)):
        for site in cells.sites[cells.valid].unique():  # Were two crops of one site kept, they would share positions.
            assert torch.pdist(cells.anchors[cells.valid & (cells.sites == site)]).min() >= 2 * CELL_PX


def test_split_assigns_sites_by_pattern():
    sites = [Site(f"{town}_{number}", 1, list) for town in ("alba", "bari") for number in range(4)]
    make_split = partial(Split, validation_share=0.1, max_validation_sites=64)
    training, validation = make_split(validation=["bari_[02]"], exclude=["bari_*"])({"towns": SiteSource(1, sites)})
    assert [site.name for site in training.sites] == ["alba_0", "alba_1", "alba_2", "alba_3"]
    assert {site.name for site in validation.sites} == {"bari_0", "bari_2"}
    with pytest.raises(GeolocError, match="names no site"):
        make_split(validation=["como_*"], exclude=[])({"towns": SiteSource(1, sites)})


@pytest.mark.parametrize(
    ("generated_weight", "expected_title"), [(1e9, "generated"), (1, "partly generated"), (1e-9, "original")]
)
def test_contact_sheet_shows_each_effect_and_labels_generated_sites(
    generated_weight, expected_title, tmp_path, monkeypatch
):
    write_sites(tmp_path / "sites", [(140, 140)] * 3)
    settings = compose_config("experiment=contact_sheet", f"data.sources.generated.weight={generated_weight}")
    sites = {"_target_": "geoloc.training.data.folder.folder_sites", "root": str(tmp_path / "sites"), "resolution_m": 1}
    OmegaConf.update(settings, "data.sources.own", {"weight": 1, "sites": sites}, force_add=True)
    monkeypatch.setattr(contact_sheet.cv2, "putText", put_text := Mock(wraps=cv2.putText))
    train(settings, tmp_path)
    assert [call.args[1] for call in put_text.call_args_list] == [expected_title, *EFFECTS, "anchor", "positive"]
    assert cv2.imread(str(tmp_path / "contact_sheet.jpg")).shape[1] == 128 * (len(EFFECTS) + 3)


@pytest.mark.parametrize("experiment", ["im_tl", "ms_fpm"])
def test_baseline_experiment_exports_weights(experiment, tmp_path):
    train(compose_config(f"experiment={experiment}"), tmp_path)
    assert 0 <= float(read_metric_rows(tmp_path, "val/score")[-1]["val/score"]) <= 1
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / f"{experiment}.safetensors").values())


def test_flight_config_trains_on_small_sites_of_unequal_sizes(tmp_path):
    write_sites(tmp_path / "sites", [(48, 60), (150, 270), (201, 133), (97, 180)])
    settings = compose_config(
        "data=flight", "data.root=unused", tiny=[item for item in TINY if item.startswith(("lo", "tr"))]
    )
    settings.split.validation = ["site_[23]"]
    sites = {"_target_": "geoloc.training.data.folder.folder_sites", "root": str(tmp_path / "sites"), "resolution_m": 1}
    settings.data.sources.flight.sites = sites
    train(settings, tmp_path)
    assert [0 < float(row["train/loss"]) < 20 for row in read_metric_rows(tmp_path, "train/loss")] == [True, True]
    assert float(read_metric_rows(tmp_path, "val/score")[0]["val/score"]) > 0.1


def test_position_classifiers_learn_with_every_block(tmp_path):
    small = (
        "positions.areas=1",
        "positions.window_px=80",
        "positions.steps=3",
        "positions.step_m=3",
        "positions.step_px=6",
    )
    quick = "trainer.max_epochs=25", "loader.batch_size=9", "positions.learning_rate=1e-3"
    train(
        compose_config(
            "experiment=classification_seasonal", "positions.blocks=[residual,inception,dense]", *small, *quick
        ),
        tmp_path,
    )
    rows = list(csv.DictReader((tmp_path / "accuracy.csv").read_text().splitlines()))
    assert [row["block"] for row in rows if row["area"] == "mean"] == ["residual", "inception", "dense"]
    assert min(float(row["winter"]) for row in rows) > 70


def test_killed_run_resumes_and_logs_offline(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("WANDB")}
    with subprocess.Popen(build_command(tmp_path, "trainer.max_epochs=500", "logger=csv")) as process:
        while not (tmp_path / "last.ckpt").exists() and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    saved_epoch = torch.load(tmp_path / "last.ckpt", weights_only=True)["epoch"]
    resume = [sys.executable, TRAIN, *TINY, f"resume={tmp_path}", f"trainer.max_epochs={saved_epoch + 2}"]
    stdout = subprocess.run(resume, env=environment, capture_output=True, text=True, check=True).stdout
    assert "GENERATED" in stdout
    assert torch.load(tmp_path / "last.ckpt", weights_only=True)["global_step"] == 2 * (saved_epoch + 2)
    assert len(list(tmp_path.glob("wandb/offline-run-*/files/media/images/val/retrievals*"))) == 1


def test_ddp_trains_one_encoder_in_two_processes(tmp_path):
    overrides = "trainer=ddp", "trainer.devices=2", "logger=csv", "loss=place", "data.sources.generated.sites.count=20"
    subprocess.run(build_command(tmp_path, *overrides), check=True, timeout=300)
    assert len(read_metric_rows(tmp_path, "train/loss")) == 2
    assert Encoder.load(tmp_path / "encoder.safetensors").dimensions == 128


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["trainer.max_epoch=1"], "max_epoch"),
        (["data=levir_cd"], "data.root"),
        (["data=folder", "data.root=nowhere", "data.resolution_m=1"], "nowhere"),
    ],
)
def test_cli_reports_invalid_config_without_traceback(overrides, cause, tmp_path):
    process = subprocess.run(
        [sys.executable, TRAIN, f"hydra.run.dir={tmp_path}", *overrides], capture_output=True, text=True
    )
    assert process.returncode == 1
    assert cause in process.stderr
    assert "Traceback" not in process.stderr
