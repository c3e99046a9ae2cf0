"""The risk map. Ground is risky if a degraded copy of it matches the index about equally well when it is shifted."""

import math
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import cv2
import kornia
import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu
from torch import Tensor

from geoloc.arrays import Array, Mask, Points
from geoloc.evaluation.prediction.results import PredictionRecord
from geoloc.files import report_write_errors
from geoloc.geometry.grid import Grid
from geoloc.geometry.homography import apply
from geoloc.geometry.rectify import Footprint
from geoloc.index.cells import CELL_PX
from geoloc.index.level import Level, Window
from geoloc.locator import Locator
from geoloc.synthetic.frames import Reader
from geoloc.synthetic.rasters import create_geotiff
from geoloc.training.augmentation.masks import estimate_vegetation
from geoloc.training.augmentation.operations import to_grey
from geoloc.training.augmentation.pipeline import Augmentation
from geoloc.training.augmentation.random import BatchRandom

DEFAULT_FRAME_SIDE_M = 130
"""Used if the run has no fix from which to measure a footprint."""
FRAME_SIDE_PX = 90
"""Selects the index level at which a frame's side is nearest to this. That is a quarter of the search's cells."""
BLOCK_CELLS, MARGIN_CELLS = 64, 4
SHIFTS_CELLS = [(3, 0), (2, 2), (0, 3), (-2, 2), (-3, 0), (-2, -2), (0, -3), (2, -2)]
"""A straight road or shore still matches when it is shifted along itself, so the best-matching shift sets the risk."""
VEGETATION_BLUR_PX, NOISE_SCALE_PX, NOISE_LEVELS = 2.0, 2.0, 8.0
"""Remove what differs between dates: the fine texture of vegetation, and any detail fainter than this noise."""
BAND_QUANTILES = {"riskiest tenth": 0.9, "next fifth": 0.7, "the rest": 0.0}
"""The quantile of the map's risk at which each band starts."""


@dataclass(frozen=True)
class RiskMap:
    """The risk of each cell, and its comparison with the outcomes of a run."""

    grid: Grid
    risk: Array
    read_map: Reader
    bands: pd.DataFrame
    """A row for each band, riskiest first, with the columns `ground`, `risk_from`, `frames` and `failed`."""
    auc: float | None
    """The probability that a failed frame has a higher risk than a located frame."""
    frame_positions_m: Points
    is_failure: Mask


def estimate_frame_side_m(records: list[PredictionRecord]) -> float:
    """Return the square root of the median footprint area of the fixes in `records`."""
    areas_m2 = [
        Footprint(diagnostics.placement.unit_to_plane, np.zeros(2)).area_m2
        for record in records
        if record.prediction.status == "fix"
        and (diagnostics := record.prediction.diagnostics)
        and diagnostics.placement
    ]
    return math.sqrt(np.median(areas_m2)) if areas_m2 else DEFAULT_FRAME_SIDE_M


def compute_risk(locator: Locator, frame_side_m: float) -> tuple[Grid, Array]:
    """Return a grid of cells, and the risk of a frame centred on each: 0 if distinctive, 1 if not, NaN off the map."""
    level = min(
        locator.index.levels, key=lambda level: abs(math.log(level.grid.resolution_m * FRAME_SIDE_PX / frame_side_m))
    )
    rows, columns = level.valid.shape
    grid = level.grid.window(0, 0, columns * CELL_PX, rows * CELL_PX).at_resolution(level.grid.resolution_m * CELL_PX)
    drops = np.zeros((len(SHIFTS_CELLS), rows, columns), np.float32)
    for row, column in product(range(0, rows, BLOCK_CELLS), range(0, columns, BLOCK_CELLS)):
        block = Window(column, row, min(BLOCK_CELLS, columns - column), min(BLOCK_CELLS, rows - row))
        if block.crop_array(level.valid).any():
            block_drops = _compute_similarity_drops(locator, level, block)
            drops[:, row : row + BLOCK_CELLS, column : column + BLOCK_CELLS] = block_drops
    kernel_size = (int(frame_side_m / grid.resolution_m) | 1,) * 2
    valid_fraction = np.maximum(cv2.blur(level.valid.astype(np.float32), kernel_size), 1e-6)
    distinctiveness = np.min([cv2.blur(drop, kernel_size) for drop in drops], axis=0) / valid_fraction
    return grid, np.where(level.valid, (1 - distinctiveness).clip(0, 1), np.nan).astype(np.float32)


def _compute_similarity_drops(locator: Locator, level: Level, block: Window) -> Array:
    """Return (shifts, rows, columns): how much each shift lowers the similarity of each degraded cell to the index."""
    margin = MARGIN_CELLS
    padded = Window(block.column - margin, block.row - margin, block.width + 2 * margin, block.height + 2 * margin)
    (image, mask), indexed = level.read_image(padded), level.read_cells(padded).vectors
    degraded = Augmentation({"degrade": (_degrade_images, 1)}).augment_image(image, np.random.default_rng(0))
    embeddings = locator.embedder(degraded[None], mask[None])[0]
    queries = level.whitening(embeddings)[margin:-margin, margin:-margin]
    windows = (indexed[margin + y :, margin + x :][: block.height, : block.width] for x, y in [(0, 0), *SHIFTS_CELLS])
    aligned, *shifted = (np.einsum("ijk,ijk->ij", queries, window) for window in windows)
    return (aligned - np.array(shifted)) * block.crop_array(level.valid)


def _degrade_images(images: Tensor, random: BatchRandom) -> Tensor:
    """Return `images` without the colour, vegetation texture and faint detail that change between seasons."""
    grey = to_grey(images)
    blurred = kornia.filters.gaussian_blur2d(grey, 17, (VEGETATION_BLUR_PX, VEGETATION_BLUR_PX))
    noise = NOISE_LEVELS * random.draw_noise(NOISE_SCALE_PX, NOISE_SCALE_PX)
    return (grey.lerp(blurred, estimate_vegetation(images)) + noise).expand_as(images)


def score_risk(read_map: Reader, grid: Grid, risk: Array, frames: pd.DataFrame) -> RiskMap:
    """Measure how well `risk` predicts which of the scored `frames` have no right fix."""
    lats, lons = (frames[f"true_center_{axis}"].fillna(frames[f"true_{axis}"]) for axis in ("lat", "lon"))
    points_m = np.array([grid.plane.from_wgs84(lat, lon) for lat, lon in zip(lats, lons, strict=True)]).reshape(-1, 2)
    columns, rows = apply(grid.plane_to_pixels, points_m).round().clip(-1, risk.shape[::-1]).astype(int).T
    values = np.pad(risk, 1, constant_values=np.nan)[rows + 1, columns + 1]
    has_risk = np.isfinite(values)
    values, is_failure = values[has_risk], ~frames.right.to_numpy()[has_risk]
    thresholds = np.nanquantile(risk, list(BAND_QUANTILES.values()))
    band_indices = (values[:, None] >= thresholds).argmax(axis=1)
    bands = pd.DataFrame(
        {
            "ground": list(BAND_QUANTILES),
            "risk_from": thresholds.astype(float).round(3),
            "frames": np.bincount(band_indices, minlength=len(thresholds)),
            "failed": np.bincount(band_indices[is_failure], minlength=len(thresholds)),
        }
    )
    failed, located = values[is_failure], values[~is_failure]
    auc = mannwhitneyu(failed, located).statistic / len(failed) / len(located) if len(failed) and len(located) else None
    return RiskMap(grid, risk, read_map, bands, auc, points_m[has_risk], is_failure)


def write_risk(path: Path, grid: Grid, risk: Array) -> None:
    """Write `risk` to `path` as a single-band GeoTIFF."""
    with (
        report_write_errors(path),
        create_geotiff(path, grid, 1, "float32", nodata=np.nan, compress="deflate") as file,
    ):
        file.write(risk, 1)
        file.set_band_description(1, "risk of no fix: 0 is distinctive ground, and 1 is indistinct ground")
