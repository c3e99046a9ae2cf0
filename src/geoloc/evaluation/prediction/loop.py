"""The prediction loop of one scene."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

from tqdm import tqdm

from geoloc.errors import GeolocError
from geoloc.evaluation.prediction.methods import MethodConfig
from geoloc.evaluation.prediction.predictors import PipelinePredictor, Predictor
from geoloc.evaluation.prediction.results import Prediction, PredictionRecord
from geoloc.evaluation.scenes.scene import Scene
from geoloc.evaluation.settings import Settings
from geoloc.frame import Frame

logger = logging.getLogger(__name__)


def predict_scene(
    scene: Scene, predictors: dict[MethodConfig, Predictor], settings: Settings
) -> Iterator[PredictionRecord]:
    """Yield the prediction of each predictor for each trial of `scene`, located alone.

    With `settings.is_adjusted`, each prediction of a pipeline is followed by that of its joint adjustment.
    """
    baseline_trial_names = _select_baseline_trials(scene, settings.baseline_frames)
    adjusted = {
        method: predictor.predict_flight(scene.trials)
        for method, predictor in predictors.items()
        if settings.is_adjusted and isinstance(predictor, PipelinePredictor)
    }
    label = scene.flight_name or f"{scene.altitude_m} m"
    for index, trial in enumerate(tqdm(scene.trials, label, unit="frame", leave=False, disable=None)):
        load_frame = cache(trial.load_frame)
        for method, predictor in predictors.items():
            if method.matcher or trial.name in baseline_trial_names:
                yield PredictionRecord(method, predictor.grid, scene, trial, _predict_frame(predictor, load_frame))
            if method in adjusted:
                adjusted_method = replace(method, name=f"{method.name} adjusted")
                yield PredictionRecord(adjusted_method, predictor.grid, scene, trial, adjusted[method][index])


def _predict_frame(predictor: Predictor, load_frame: Callable[[], Frame]) -> Prediction:
    """Return the prediction for the frame, with status `error` if the frame is unreadable."""
    try:
        frame = load_frame()
    except GeolocError as error:
        logger.warning(error)
        # An empty candidate list counts against the pipeline's recall. A baseline has no recall.
        return Prediction("error", str(error), candidates=[] if isinstance(predictor, PipelinePredictor) else None)
    return predictor.predict_position(frame)


def _select_baseline_trials(scene: Scene, max_count: int | None) -> set[str]:
    """Return the names of `max_count` evenly spaced on-map trials, and of the same fraction of the off-map trials."""
    on_map, off_map = ([trial.name for trial in scene.trials if trial.on_map == flag] for flag in (True, False))
    count = min(max_count or len(on_map), len(on_map))
    selected = (on_map[index * len(on_map) // count] for index in range(count))
    return {*selected, *off_map[: math.ceil(len(off_map) * count / len(on_map))]}
