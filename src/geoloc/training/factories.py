"""Construction of the data module and the trainer from the Hydra config."""

import logging
import warnings
from pathlib import Path

import cv2
import pytorch_lightning as pl
import torch
from hydra.utils import instantiate
from omegaconf import DictConfig
from pytorch_lightning.callbacks import TQDMProgressBar
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from geoloc.errors import GeolocError
from geoloc.runtime.torch_inference import select_fast_dtype
from geoloc.training.data.split import SiteSource
from geoloc.training.pairs.datamodule import PairDataModule
from geoloc.training.settings import TrainSettings
from geoloc.validation import validate_config

log = logging.getLogger(__name__)

PRECISIONS = {torch.float32: "32-true", torch.bfloat16: "bf16-mixed", torch.float16: "16-mixed"}


def load_sources(config: DictConfig) -> dict[str, SiteSource]:
    """Return the sites of each source under `config.data`, by its name."""
    if list(config.data.sources) == ["generated"]:
        log.info(
            "No data was named, so this run trains on the GENERATED landscape, and its weights will not suit real "
            "photos. To train on your own maps of two dates, run:\n"
            "  python train.py model=shipped data=maps 'data.dates=[spring.tif,autumn.tif]' task.learning_rate=4e-4"
        )
    return {
        name: SiteSource(source.weight, instantiate(source.sites, _convert_="all"))
        for name, source in config.data.sources.items()
    }


def make_data_module(config: DictConfig) -> PairDataModule:
    cv2.setNumThreads(0)  # OpenCV's idle threads would compete with torch's for the cores.
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*not valid for transform")  # Else albumentations drops a misspelt argument.
        augmentation = instantiate(config.augment.appearance, _convert_="object")
    settings = validate_config(config, TrainSettings)
    data = PairDataModule(
        load_sources(config),
        settings.split,
        settings.augment.geometry,
        augmentation,
        settings.loader,
        settings.seed,
        settings.loss.visits,
    )
    log.info("%d training sites, %d validation sites", len(data.training_sites.sites), len(data.validation_sites.sites))
    return data


def make_trainer(config: DictConfig, directory: Path, callbacks: list[pl.Callback]) -> pl.Trainer:
    """Return the trainer that `config.trainer` describes, with its logs in `directory`."""
    warnings.filterwarnings(
        "ignore", ".*(does not have many workers|exists and is not empty|LeafSpec|in eval mode at the start).*"
    )
    logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
    loggers = [CSVLogger(directory, name="metrics"), *instantiate(config.logger).values()]
    settings = dict(config.trainer)
    if settings["precision"] == "auto":
        on_gpu = settings["accelerator"] != "cpu" and torch.cuda.is_available()
        settings["precision"] = PRECISIONS[select_fast_dtype(torch.device("cuda" if on_gpu else "cpu"))]
    try:
        return pl.Trainer(
            **settings,
            default_root_dir=directory,
            logger=loggers,
            callbacks=[*callbacks, *([TQDMProgressBar(refresh_rate=10)] if settings["enable_progress_bar"] else [])],
            reload_dataloaders_every_n_epochs=1,
            num_sanity_val_steps=0,
            enable_model_summary=False,
        )
    except (TypeError, ValueError, MisconfigurationException) as error:
        raise GeolocError(f"a trainer setting is wrong: {error}") from error
