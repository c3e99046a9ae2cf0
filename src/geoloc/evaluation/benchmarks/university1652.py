"""University-1652 (Zheng et al., 2020): cross-view retrieval between drone and satellite images.

The images have no georeference, so this measures the encoder alone, and not the search or the matcher.
"""

import math
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from omegaconf import DictConfig
from pydantic import Field
from tqdm import tqdm

from geoloc.arrays import Array, Image
from geoloc.errors import GeolocError
from geoloc.evaluation.prediction.methods import label_encoders
from geoloc.evaluation.report.page import format_interval
from geoloc.evaluation.scoring.retrieval import score_query, summarise_queries
from geoloc.evaluation.settings import MISSING_ROOT_MESSAGE, Encoders
from geoloc.evaluation.storage import write_table
from geoloc.index.cells import CELL_PX, normalise_vectors, sample_mask_at_cells
from geoloc.index.whitening import Whitening
from geoloc.inputs.photos.discovery import find_photos
from geoloc.inputs.photos.reading import read_photo
from geoloc.runtime.embedder import Embedder
from geoloc.validation import ConfigModel, ConfigPath, Text, validate_config

TASKS = {"drone to satellite": ("drone", "satellite"), "satellite to drone": ("satellite", "drone")}
METRIC_LABELS = {
    "recall_at_1": "R@1",
    "recall_at_5": "R@5",
    "recall_at_10": "R@10",
    "recall_top_1pct": "R@1%",
    "ap": "AP",
}
MAX_WHITENING_IMAGES = 64
QUERY_BATCH_SIZE = 32


class DescriptorSettings(ConfigModel):
    size_px: int = Field(ge=32, le=1024)
    headings: int = Field(ge=1, le=72)
    pooled_cells: int = Field(ge=1, le=8)


class University1652Settings(ConfigModel):
    """The schema of conf/benchmark/university1652.yaml."""

    root: ConfigPath | None
    encoder: Encoders
    device: Text
    university1652: DescriptorSettings


def run_benchmark(config: DictConfig, output_directory: Path) -> None:
    """Write the metrics of both tasks to results.csv in `output_directory`, and each query's rank to queries.csv."""
    settings = validate_config(config, University1652Settings)
    descriptor = settings.university1652
    if descriptor.size_px % (step_px := CELL_PX * math.lcm(2, descriptor.pooled_cells)):
        raise GeolocError(f"university1652.size_px is {descriptor.size_px}; give a multiple of {step_px}")
    if settings.root is None:
        raise GeolocError(MISSING_ROOT_MESSAGE)
    encoders, images = label_encoders(settings.encoder), _find_images(settings.root)
    results, queries = [], []
    for weights_label, path in encoders.items():
        extractor = DescriptorExtractor(Embedder(path, settings.device), descriptor, images["gallery_satellite"])
        for task, (query_view, gallery_view) in TASKS.items():
            gallery, keys = images[f"gallery_{gallery_view}"], {"task": task, "weights": weights_label}
            ranks = _rank_gallery(extractor, images[f"query_{query_view}"], gallery, gallery_view == "satellite")
            queries.append(ranks.assign(**keys))
            results.append(keys | {"queries": len(ranks)} | summarise_queries(ranks, len(gallery)))
    write_table(output_directory / "queries.csv", pd.concat(queries).round(4))
    table = pd.DataFrame(results).sort_values("task", kind="stable").round(4)
    write_table(output_directory / "results.csv", table)
    formatted = {
        label: list(map(format_interval, table[name], table[f"{name}_low"], table[f"{name}_high"], strict=True))
        for name, label in METRIC_LABELS.items()
    }
    print("University-1652, in per cent, with 95 % confidence intervals\n")
    print(table[["task", "weights", "queries"]].assign(**formatted).to_string(index=False))
    print(f"\nResults: {output_directory / 'results.csv'}")


class DescriptorExtractor:
    """Computes global descriptors: the whitened cell embeddings of an image's central disc, pooled on a coarse grid."""

    def __init__(self, embedder: Embedder, settings: DescriptorSettings, satellite_paths: list[Path]) -> None:
        self._embedder, self._settings = embedder, settings
        offsets_px = np.arange(settings.size_px) - (settings.size_px - 1) / 2
        self._disc_mask = np.hypot(offsets_px, offsets_px[:, None]) < settings.size_px / 2
        self._cell_mask = sample_mask_at_cells(self._disc_mask)
        sample = satellite_paths[:: len(satellite_paths) // MAX_WHITENING_IMAGES + 1]
        embeddings = [self._embed_rotations(path, 1)[0][self._cell_mask] for path in sample]
        self._whitening = Whitening.fit(np.concatenate(embeddings))

    def describe_images(self, paths: list[Path], rotate: bool) -> Array:
        """Return unit descriptors of shape (images, headings, dimensions). Without `rotate` there is one heading."""
        heading_count = self._settings.headings if rotate else 1
        progress = tqdm(paths, paths[0].parents[1].name, unit="image", leave=False, disable=None)
        return np.stack([self._pool_embeddings(self._embed_rotations(path, heading_count)) for path in progress])

    def _embed_rotations(self, path: Path, heading_count: int) -> Array:
        size_px = self._settings.size_px
        image = cv2.resize(
            read_photo(path, min_side_px=size_px).image, (size_px, size_px), interpolation=cv2.INTER_AREA
        )
        images = np.stack([_rotate_image(image, 360 * index / heading_count) for index in range(heading_count)])
        return self._embedder(images, np.stack([self._disc_mask] * heading_count))

    def _pool_embeddings(self, embeddings: Array) -> Array:
        bin_count = self._settings.pooled_cells
        bin_cells = len(self._cell_mask) // bin_count
        whitened = self._whitening(embeddings) * self._cell_mask[..., None]
        sums = whitened.reshape(len(embeddings), bin_count, bin_cells, bin_count, bin_cells, -1).sum(axis=(2, 4))
        return normalise_vectors(sums.reshape(len(embeddings), -1))


def _rank_gallery(
    extractor: DescriptorExtractor, queries: list[Path], gallery: list[Path], rotate_gallery: bool
) -> pd.DataFrame:
    """Return each query's rank and AP. Similarity is the maximum over headings, and a directory is one building."""
    query_descriptors = extractor.describe_images(queries, not rotate_gallery)
    gallery_descriptors = extractor.describe_images(gallery, rotate_gallery)
    buildings, rows = np.array([path.parent.name for path in gallery]), []
    for start in range(0, len(queries), QUERY_BATCH_SIZE):
        batch = np.s_[start : start + QUERY_BATCH_SIZE]
        similarities = np.tensordot(query_descriptors[batch], gallery_descriptors, (2, 2)).max(axis=(1, 3))
        for path, row in zip(queries[batch], similarities, strict=True):
            rows.append((path.parent.name, path.name, *score_query(row, buildings == path.parent.name)))
    return pd.DataFrame(rows, columns=["place", "file", "rank", "ap"])


def _rotate_image(image: Image, angle_deg: float) -> Image:
    centre_px = (len(image) - 1) / 2
    return cv2.warpAffine(image, cv2.getRotationMatrix2D((centre_px, centre_px), angle_deg, 1), image.shape[:2])


def _find_images(root: Path) -> dict[str, list[Path]]:
    """Return the image paths of each of the four test sets under `root`, by the name of its directory."""
    directory = root / "test" if (root / "test").is_dir() else root
    names = [f"{role}_{view}" for role in ("query", "gallery") for view in ("drone", "satellite")]
    if missing := [name for name in names if not (directory / name).is_dir()]:
        raise GeolocError(f"{root} is not University-1652: it has no test/{missing[0]}/; name the parent of test/")
    return {name: find_photos([directory / name]) for name in names}
