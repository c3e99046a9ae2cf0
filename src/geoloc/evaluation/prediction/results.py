"""The output of a method for one frame."""

from collections.abc import Callable
from dataclasses import dataclass, field

from geoloc.arrays import Array, Image, Points
from geoloc.baselines.placement import Placement
from geoloc.evaluation.prediction.methods import MethodConfig
from geoloc.evaluation.scenes.scene import Scene, Trial
from geoloc.geometry.geodesy import LatLon
from geoloc.geometry.grid import Grid
from geoloc.synthetic.frames import Reader

MAX_CANDIDATES = 5


@dataclass(frozen=True)
class RetrievalVotes:
    """The Hough votes of one frame, and its candidates."""

    positions_m: Points
    """The frame centre that each vote implies."""
    weights: Array
    outlines_m: list[Points]
    """The footprints of the candidates, best first."""


@dataclass(frozen=True)
class Diagnostics:
    """The intermediate results from which the report's figures are drawn."""

    read_map: Reader
    placement: Placement | None = None
    compute_votes: Callable[[Image], RetrievalVotes] | None = None
    """Takes the frame's image. It is called only for the few frames that the report shows."""


@dataclass(frozen=True)
class Prediction:
    """The estimated position of one frame, or the reason why there is none."""

    status: str
    reason: str = ""
    centre: LatLon | None = None
    camera: LatLon | None = None
    radius95_m: float | None = None
    candidates: list[tuple[LatLon, LatLon]] | None = None
    """The centre and camera position of each retrieved candidate, best first. `None` without a retrieval."""
    stage_ms: dict[str, float] = field(default_factory=dict)
    diagnostics: Diagnostics | None = None
    source: str = ""
    """The `source` of a fix from the pipeline: `map` or `ties`."""


@dataclass(frozen=True)
class PredictionRecord:
    """A prediction with its inputs: one row of predictions.csv."""

    method: MethodConfig
    grid: Grid
    """The extent and resolution of the map that the method searched."""
    scene: Scene
    trial: Trial
    prediction: Prediction
