"""Method D's task: find a template in a larger image after a random affine transform."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from omegaconf import DictConfig

from geoloc.arrays import Array, Matrix
from geoloc.baselines.registry import open_baseline
from geoloc.errors import GeolocError
from geoloc.evaluation.benchmarks.template_scenes import (
    HEIGHT_PX,
    WIDTH_PX,
    TemplateScene,
    sample_map_scenes,
    sample_mosaic_scenes,
)
from geoloc.evaluation.prediction.methods import MethodConfig, list_methods
from geoloc.evaluation.settings import FrameCount, Settings
from geoloc.evaluation.storage import Row, write_table
from geoloc.frame import Frame, Telemetry
from geoloc.geometry.geodesy import LocalPlane
from geoloc.geometry.grid import Grid
from geoloc.geometry.homography import (
    UNIT_CENTRE,
    UNIT_CORNERS,
    apply,
    build_similarity,
    build_translation,
    unit_to_pixels,
)
from geoloc.validation import ConfigModel, Text, validate_config

TEMPLATE_PX, MAX_ERROR_PX = 127, 6.0
MAX_ROTATION_DEG, MAX_SCALE_CHANGE, MAX_SHEAR = 20, 0.2, 0.1
# A scene is a map with 1 m pixels, and a template is a frame whose telemetry reports north-up at that scale.
# So any baseline can run the task, and none receives the true transform.
GRID = Grid(LocalPlane(0, 0), 1, 0, 0, WIDTH_PX, HEIGHT_PX)
IDENTITY_TELEMETRY = Telemetry(height_m=TEMPLATE_PX / 2, heading_deg=0, hfov_deg=90)
_UNIT_TO_TEMPLATE = unit_to_pixels(TEMPLATE_PX, TEMPLATE_PX)


class TemplateSampling(ConfigModel):
    scenes: FrameCount
    per_scene: FrameCount
    sites: Text


class TemplateSettings(Settings):
    """The schema of conf/benchmark/template.yaml."""

    template: TemplateSampling


def run_benchmark(config: DictConfig, output_directory: Path) -> None:
    """Write a row for each trial to results.csv in `output_directory`, and print each method's success rate."""
    settings = validate_config(config, TemplateSettings)
    if (area := settings.area) is None:
        raise GeolocError("the template task needs imagery; add area=MAP")
    methods, rng = list_methods(settings), np.random.default_rng(settings.seed)
    if name := next((method.name for method in methods if method.matcher), None):
        raise GeolocError(f"the template task is for baselines, and {name} is not one; see docs/baselines.md")
    if area.is_dir() and settings.query_area is None and any(area.glob("*/*.*")):
        scenes = sample_mosaic_scenes(area, settings.template.sites, rng)
    else:
        scenes = sample_map_scenes(area, settings.query_area, settings.crs, rng)
    results: list[Row] = []
    for index, scene in enumerate(islice(scenes, settings.template.scenes)):
        transforms = [sample_transform(scene.site_labels, rng) for _ in range(settings.template.per_scene)]
        results += _evaluate_scene(scene, index, methods, settings.device, transforms)
    write_table(output_directory / "results.csv", table := pd.DataFrame(results))
    for (method, dates), right in table.groupby(["method", "dates"], sort=False).right:
        print(f"{method}, {dates}-date: {right.mean():.1%} of {len(right)} templates within {MAX_ERROR_PX:g} px")
    print(f"Results: {output_directory / 'results.csv'}")


def sample_transform(site_labels: Array, rng: np.random.Generator) -> Matrix:
    """Return a random affine transform from template to scene pixels, which keeps the template within one site."""
    scale_change, rotation_deg, shear = rng.uniform(-1, 1, 3) * (MAX_SCALE_CHANGE, MAX_ROTATION_DEG, MAX_SHEAR)
    centring = build_translation(*-apply(_UNIT_TO_TEMPLATE, UNIT_CENTRE))
    affine = (
        build_similarity(1 + scale_change, rotation_deg) @ np.array([[1, shear, 0], [0, 1, 0], [0, 0, 1]]) @ centring
    )
    corners_px = apply(affine @ _UNIT_TO_TEMPLATE, UNIT_CORNERS)
    half_extent_px = corners_px.max(axis=0)
    while True:
        centre_px = rng.uniform(half_extent_px, np.array(site_labels.shape[::-1]) - 1 - half_extent_px)
        columns, rows = (corners_px + centre_px).round().astype(int).T
        if not np.ptp(site_labels[rows, columns]):
            return build_translation(*centre_px) @ affine


def _evaluate_scene(
    scene: TemplateScene, scene_index: int, methods: Sequence[MethodConfig], device: str, transforms: Sequence[Matrix]
) -> Iterator[Row]:
    """Yield the row of each of `methods` for the template of each of `transforms`, at each query date.

    `error_px` is that of the template's centre. It is infinite if the method returned no placement.
    """
    mask = np.ones(scene.site_labels.shape, bool)
    for method in methods:
        baseline = open_baseline(method.name, scene.queries["same"], mask, GRID, method.weights_path, device)
        for dates, query in scene.queries.items():
            for index, template_to_scene in enumerate(transforms):
                flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
                template = cv2.warpAffine(query, template_to_scene[:2], (TEMPLATE_PX, TEMPLATE_PX), flags=flags)
                placement, error_px = baseline.locate(Frame(template, IDENTITY_TELEMETRY)), math.inf
                if placement is not None:
                    estimate_px = apply(GRID.plane_to_pixels @ placement.unit_to_plane, UNIT_CENTRE)
                    error_px = math.dist(estimate_px, apply(template_to_scene @ _UNIT_TO_TEMPLATE, UNIT_CENTRE))
                yield {
                    "method": method.name,
                    "dates": dates,
                    "scene": scene_index,
                    "template": index,
                    "error_px": round(error_px, 2),
                    "right": error_px <= MAX_ERROR_PX,
                }
