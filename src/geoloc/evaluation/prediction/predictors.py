"""One interface for the methods under test: the geoloc pipeline with any matcher, and the baselines."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from geoloc.adjustment.flight import locate_flight
from geoloc.arrays import Image
from geoloc.baselines.placement import Placement
from geoloc.baselines.registry import open_baseline
from geoloc.batch import BatchSearch, Job
from geoloc.evaluation.prediction.index_cache import get_or_build_index
from geoloc.evaluation.prediction.methods import MethodConfig
from geoloc.evaluation.prediction.results import MAX_CANDIDATES, Diagnostics, Prediction, RetrievalVotes
from geoloc.evaluation.scenes.scene import Scene, Trial
from geoloc.evaluation.settings import Settings
from geoloc.frame import Frame, Telemetry
from geoloc.geometry.geodesy import LatLon
from geoloc.geometry.homography import UNIT_CENTRE, apply
from geoloc.geometry.matches import GroundMatches
from geoloc.geometry.rectify import Footprint
from geoloc.index.cells import CELL_PX
from geoloc.locator import Locator
from geoloc.matching.homography import INLIER_PX
from geoloc.progress import ProgressBars
from geoloc.results import Fix, Result
from geoloc.search.align import select_level
from geoloc.search.candidates import suppress_non_maxima
from geoloc.search.views import Query
from geoloc.search.vote import cast_votes
from geoloc.stopwatch import Stopwatch

type Predictor = PipelinePredictor | BaselinePredictor


def open_predictor(method: MethodConfig, scene: Scene, settings: Settings, cache_directory: Path) -> Predictor:
    """Prepare `method` to search the map of `scene`. Any index that it needs is kept in `cache_directory`."""
    if method.matcher and method.encoder_path:
        index_directory = get_or_build_index(scene, method.encoder_path, settings, cache_directory)
        return PipelinePredictor(Locator.open(index_directory, method.matcher, method.weights_path, settings.device))
    return BaselinePredictor(method, scene, settings)


@dataclass(frozen=True, kw_only=True)
class _TrialJob(Job):
    """A job that loads its frame on demand, so that the images of a long flight are never all in memory."""

    load_frame: Callable[[], Frame]

    def read_frame(self) -> Frame:
        return self.load_frame()


class PipelinePredictor:
    """Predicts with a `Locator`, and records its candidates and matches."""

    def __init__(self, locator: Locator) -> None:
        self.locator, self.grid = locator, locator.index.grid

    def predict_position(self, frame: Frame) -> Prediction:
        """Locate `frame`. The best verified candidate is ranked first, and the others follow in retrieval order."""
        trace = self.locator.trace(frame)
        result, best, to_wgs84 = trace.result, trace.search_result.best, self.grid.plane.to_wgs84
        others = (other for other in trace.search_result.proposals if not (best and best.candidate.overlaps(other)))
        ranked = ([best.candidate] if best else []) + suppress_non_maxima(others, MAX_CANDIDATES)
        footprints = [candidate.footprint for candidate in ranked[:MAX_CANDIDATES]]
        candidates = [
            (to_wgs84(apply(footprint.unit_to_plane, UNIT_CENTRE)), to_wgs84(footprint.camera_m))
            for footprint in footprints
        ]
        diagnostics = Diagnostics(
            self.locator.index.read,
            _to_placement(best.last.fine.ground_matches) if best else None,
            partial(self._compute_votes, footprints) if footprints else None,
        )
        stage_ms = {stage: ms for stage, ms in trace.stage_ms.items() if stage != "decode"}
        return _to_prediction(result, diagnostics, stage_ms, candidates)

    def predict_flight(self, trials: list[Trial]) -> list[Prediction]:
        """Return a prediction for each of `trials`, adjusted together as by `Locator.locate_photos`."""
        jobs = [_TrialJob(trial.name, Telemetry(), load_frame=trial.load_frame) for trial in trials]
        predictions = []
        for _, result, _ in locate_flight(BatchSearch(self.locator, jobs), ProgressBars(True)):
            placement = Placement(result.unit_to_plane) if isinstance(result, Fix) else None
            predictions.append(_to_prediction(result, Diagnostics(self.locator.index.read, placement), {}))
        return predictions

    def _compute_votes(self, footprints: list[Footprint], image: Image) -> RetrievalVotes:
        """Return the votes of `image`, rectified to the rotation and scale of the first of `footprints`."""
        index, query = self.locator.index, Query(Frame(image), self.locator.embedder, Stopwatch())
        level = select_level(footprints[0], index)
        embedded = query.embed_view(query.rectify_view(footprints[0], level))
        votes = cast_votes([embedded.compute_features(level)], level, None)
        centres_m = apply(level.grid.pixels_to_plane, votes.offsets * CELL_PX + embedded.view.outline_px.mean(axis=0))
        outlines_m = [footprint.outline_m for footprint in footprints]
        return RetrievalVotes(centres_m.astype(np.float32), votes.weights, outlines_m)


def _to_prediction(
    result: Result,
    diagnostics: Diagnostics,
    stage_ms: dict[str, float],
    candidates: list[tuple[LatLon, LatLon]] | None = None,
) -> Prediction:
    stage_ms = {"total": result.ms} | stage_ms
    if not isinstance(result, Fix):
        return Prediction(result.status, result.reason, None, None, None, candidates, stage_ms, diagnostics)
    centre, camera = LatLon(result.center_lat, result.center_lon), None if result.lat is None else result.position
    return Prediction("fix", "", centre, camera, result.radius95_m, candidates, stage_ms, diagnostics, result.source)


def _to_placement(matches: GroundMatches) -> Placement:
    inliers = np.abs(matches.residuals_m) <= INLIER_PX * matches.resolution_m
    return Placement(matches.unit_to_plane, matches.in_unit, matches.on_plane_m, inliers)


class BaselinePredictor:
    """Predicts with a baseline. As in the paper, it estimates the image centre and no camera position."""

    def __init__(self, method: MethodConfig, scene: Scene, settings: Settings) -> None:
        self.grid, self._read_map, self._seed = scene.grid, scene.read_map, settings.seed
        cv2.setRNGSeed(self._seed)
        image, mask = scene.read_map(scene.grid)
        self._baseline = open_baseline(method.name, image, mask, self.grid, method.weights_path, settings.device)

    def predict_position(self, frame: Frame) -> Prediction:
        cv2.setRNGSeed(self._seed)
        stopwatch = Stopwatch()
        placement = self._baseline.locate(frame)
        stage_ms, diagnostics = {"total": stopwatch.elapsed_ms}, Diagnostics(self._read_map, placement)
        if placement is None:
            return Prediction("no_fix", "no match", stage_ms=stage_ms, diagnostics=diagnostics)
        centre = self.grid.plane.to_wgs84(apply(placement.unit_to_plane, UNIT_CENTRE))
        return Prediction("fix", centre=centre, stage_ms=stage_ms, diagnostics=diagnostics)
