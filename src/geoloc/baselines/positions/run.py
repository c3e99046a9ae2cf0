"""Train one classifier per area on its autumn original, and test it under each season's light."""

import logging
from itertools import chain, product, zip_longest
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
import torch
from omegaconf import DictConfig
from torch.utils.data import DataLoader

from geoloc.arrays import Image
from geoloc.baselines.positions.network import build_classifier
from geoloc.baselines.positions.task import PositionTask
from geoloc.errors import GeolocError
from geoloc.training.augmentation.light import compute_sun_elevation_deg, compute_sunlight_gain
from geoloc.training.data.site import Site
from geoloc.training.factories import load_sources, make_trainer
from geoloc.training.settings import PositionSettings, TrainSettings
from geoloc.validation import validate_config

log = logging.getLogger(__name__)

MID_SEASON_DAYS = {"spring": 105, "summer": 196, "autumn": 288, "winter": 15}
"""In the northern hemisphere."""


def classify_positions(config: DictConfig, directory: Path) -> None:
    """Train and test each block type on each area, and update `directory`/accuracy.csv after each."""
    settings = validate_config(config, TrainSettings).positions
    assert settings is not None
    sites = _choose_sites(config)
    areas = [_cut_area(site, settings) for site in sites]
    table = pd.DataFrame(columns=["block", "area", *MID_SEASON_DAYS])
    for block in settings.blocks:
        for site, area in zip(sites, areas, strict=True):
            table.loc[len(table)] = [block, site.name, *_train_and_test(block, area, config, directory)]
            table.to_csv(directory / "accuracy.csv", index=False, float_format="%.2f")
        table.loc[len(table)] = [block, "mean", *table.tail(len(sites)).mean(numeric_only=True)]
    table.to_csv(directory / "accuracy.csv", index=False, float_format="%.2f")
    log.info("Accuracy in %%, also in %s\n%s", directory / "accuracy.csv", table.round(2).to_string(index=False))


def _choose_sites(config: DictConfig) -> list[Site]:
    """Return `positions.areas` random sites, taken from the sources in round-robin order."""
    rng = np.random.default_rng(config.seed)
    shuffled = [
        [source.sites[index] for index in rng.permutation(len(source.sites))]
        for source in load_sources(config).values()
    ]
    return list(filter(None, chain(*zip_longest(*shuffled))))[: config.positions.areas]


def _cut_area(site: Site, settings: PositionSettings) -> Image:
    """Return the corner of `site` that the sliding window covers, resampled to `step_px` per step."""
    side_px, resolution_m = (
        settings.window_px + (settings.steps - 1) * settings.step_px,
        settings.step_m / settings.step_px,
    )
    image, source_px = site.load()[0], round(side_px * resolution_m / site.resolution_m)
    if source_px > min(image.shape[:2]):
        raise GeolocError(f"{site.name} is under {side_px * resolution_m:.0f} m wide; raise positions.step_px")
    return cv2.resize(image[:source_px, :source_px], (side_px, side_px), interpolation=cv2.INTER_CUBIC)


def _train_and_test(block: str, area: Image, config: DictConfig, directory: Path) -> list[float]:
    """Train a classifier on `area`, and return its accuracy in per cent under the sunlight of each season."""
    settings = config.positions

    def make_loader(image: Image, shuffle: bool) -> DataLoader:
        pixels, side_px = torch.from_numpy(image), settings.window_px
        corners = product(range(0, settings.steps * settings.step_px, settings.step_px), repeat=2)
        windows: Any = [
            (pixels[top : top + side_px, left : left + side_px], label) for label, (top, left) in enumerate(corners)
        ]
        return DataLoader(windows, config.loader.batch_size, shuffle, num_workers=config.loader.workers)

    network = build_classifier(block, settings.window_px, settings.steps**2, settings.dropout)
    task = PositionTask(network, settings.learning_rate, settings.weight_decay)
    trainer = make_trainer(config, directory, [])
    trainer.fit(task, make_loader(area, shuffle=True))
    latitude_deg = abs(settings.latitude_deg)
    elevations_deg = compute_sun_elevation_deg(latitude_deg, list(MID_SEASON_DAYS.values()))
    gains = compute_sunlight_gain(elevations_deg, compute_sun_elevation_deg(latitude_deg, MID_SEASON_DAYS["autumn"]))
    seasons = [make_loader(cv2.transform(area, np.diag(gain)), shuffle=False) for gain in gains]
    return [100 * accuracy for scores in trainer.test(task, seasons, verbose=False) for accuracy in scores.values()]
