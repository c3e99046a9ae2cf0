"""The schema of conf/evaluate.yaml, which documents each key. It is validated before any work starts."""

from pathlib import Path
from typing import Annotated, Any

from omegaconf import DictConfig
from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from geoloc.errors import GeolocError
from geoloc.evaluation.conditions import Conditions
from geoloc.runtime.weights import PRETRAINED_ENCODER
from geoloc.validation import ConfigPath, OneOrMore, Text, resolve_path, validate_config

PIPELINE_METHOD = "geoloc"
CONDITION_GROUPS = "season", "sensor", "heading", "tilt", "height_error", "flying_height"
ALTITUDE_PRESETS_M = {"all": list(range(500, 5001, 500)), "map": None}
MAX_FRAMES = 10_000
"""The matches of every frame stay in memory until the report is written."""
REQUIRED_KEYS = {"query_area": ["area"], "index": ["flight", "dataset"], "root": ["dataset"]}
"""Each key is valid only together with one of the listed keys."""
CONFLICTING_KEYS = {
    "flight": ["area"],
    "dataset": ["flight", "area"],
    "index": ["encoder", "map_resolution_m", "map_accuracy_m", "cache"],
}
"""Each key already determines the listed keys."""
MISSING_ROOT_MESSAGE = "geoloc downloads no dataset; name the directory that holds this one with root=DIR"


def _resolve_encoder(value: Any) -> Path:
    return PRETRAINED_ENCODER if value in (None, "shipped") else resolve_path(value)


type Distinct[T] = Annotated[OneOrMore[T], AfterValidator(lambda values: list(dict.fromkeys(values)))]
type Encoders = Distinct[Annotated[Path, BeforeValidator(_resolve_encoder)]]
type MethodName = Annotated[Text, AfterValidator(lambda name: name if ":" in name else name.lower())]
"""Case-insensitive, unless it is an import path."""
type FrameCount = Annotated[int, Field(ge=1, le=MAX_FRAMES)]
type Resolution = Annotated[float, Field(ge=0.01, le=10)]


class Settings(Conditions):
    """The validated settings of an evaluation. Each field has the name of its Hydra key."""

    seed: int = Field(ge=0, lt=2**31)
    methods: Distinct[MethodName]
    altitude: Distinct[Annotated[int, Field(ge=100, le=50_000)]] | None
    """The altitudes of the sweep in metres, or `None` for the whole map."""
    area: ConfigPath | None
    query_area: ConfigPath | None
    map_resolution_m: Resolution | None
    generated_resolution_m: Resolution
    flight: Distinct[ConfigPath] | None
    dataset: Text | None
    root: Distinct[ConfigPath] | None
    index: ConfigPath | None
    adjust: bool
    frames: FrameCount | None
    baseline_frames: FrameCount | None
    off_map_frames: int | None = Field(ge=0, le=MAX_FRAMES)
    encoder: Encoders
    matcher_weights: ConfigPath | dict[Text, ConfigPath] | None
    crs: Text | None
    map_accuracy_m: float | None = Field(ge=0)
    device: Text
    cache: ConfigPath | None
    wrong_fix_m: float | None = Field(ge=0.01)
    risk_map: bool

    @model_validator(mode="before")
    @classmethod
    def _check_key_combinations(cls, values: dict[str, Any]) -> dict[str, Any]:
        set_keys = {key for key, value in values.items() if value is not None}
        for key, required in REQUIRED_KEYS.items():
            if key in set_keys and set_keys.isdisjoint(required):
                raise GeolocError(f"{key} is valid only with {' or '.join(required)}; add that, or omit {key}")
        for key, others in CONFLICTING_KEYS.items():
            if key in set_keys and (conflicts := set_keys.intersection(others)):
                raise GeolocError(f"{key} already determines {min(conflicts)}; omit one of them")
        if "dataset" in set_keys and "root" not in set_keys:
            raise GeolocError(MISSING_ROOT_MESSAGE)
        return values

    @field_validator("altitude", mode="before")
    @classmethod
    def _expand_altitude_preset(cls, value: Any) -> Any:
        if isinstance(value, int | list):
            return value
        if str(value) not in ALTITUDE_PRESETS_M:
            raise ValueError("give all, map, or metres as an integer")
        return ALTITUDE_PRESETS_M[value]

    @property
    def flight_directories(self) -> list[Path]:
        """The directories of the real flights or of the dataset. It is empty for simulated frames."""
        return self.root or self.flight or []

    @property
    def is_adjusted(self) -> bool:
        """Whether the frames of each scene are also adjusted together. Simulated frames never are."""
        return self.adjust and bool(self.flight_directories)


def read_settings(config: DictConfig) -> Settings:
    """Return the validated settings of `config`, or raise a `GeolocError` that names the invalid key."""
    return validate_config(config, Settings)
