"""`experiment=contact_sheet`: an image that shows what the augmentation does."""

import logging
from pathlib import Path

import cv2
import numpy as np
import torch
from hydra.utils import get_object
from omegaconf import DictConfig
from torch import Tensor

from geoloc.arrays import Image
from geoloc.training.augmentation.pipeline import Augmentation
from geoloc.training.data.generated import generate_sites
from geoloc.training.factories import make_data_module

log = logging.getLogger(__name__)

ROW_COUNT = 6
THUMBNAIL_PX = 128


def save_contact_sheet(config: DictConfig, directory: Path) -> None:
    """Write a row for each of some sites, with a column for each effect alone and two for a training pair."""
    data, rng = make_data_module(config), np.random.default_rng(config.seed)
    indices = [data.training_sites.draw_index(rng) for _ in range(ROW_COUNT)]
    sites = [data.training_sites.sites[index] for index in indices]
    pairs, rows = next(data.generate_batches()), np.arange(ROW_COUNT) % config.loader.batch_size
    source_names = {data.training_sites.source_names[index] for index in [*indices, *pairs.site[rows].tolist()]}
    is_generated = {get_object(config.data.sources[name].sites._target_) is generate_sites for name in source_names}
    crops = [cv2.resize(site.load()[0][:THUMBNAIL_PX, :THUMBNAIL_PX], (THUMBNAIL_PX,) * 2) for site in sites]
    originals = torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2)
    columns = {"generated" if all(is_generated) else "partly generated" if any(is_generated) else "original": originals}
    for name, (effect, _) in data.augmentation.steps.items():
        columns[name] = Augmentation({name: (effect, 1)}).augment_batch(originals, rng)
    columns["anchor"] = (pairs.anchor * pairs.anchor_mask)[rows]
    columns["positive"] = (pairs.positive * pairs.positive_mask)[rows]
    path = directory / "contact_sheet.jpg"
    sheet = np.hstack([_draw_column(title, images) for title, images in columns.items()])
    cv2.imencode(".jpg", sheet[..., ::-1])[1].tofile(path)
    log.info("The contact sheet is %s", path)


def _draw_column(title: str, images: Tensor) -> Image:
    header = np.full((20, THUMBNAIL_PX, 3), 255, np.uint8)
    cv2.putText(header, title, (3, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (0, 0, 0), 1, cv2.LINE_AA)
    thumbnails = (cv2.resize(image, (THUMBNAIL_PX,) * 2) for image in images.permute(0, 2, 3, 1).contiguous().numpy())
    return np.vstack([header, *thumbnails])
