"""The schema of conf/train.yaml. The defaults here only stand in for keys that an experiment does not have."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from geoloc.training.data.split import Split
from geoloc.training.pairs.datamodule import LoaderSettings
from geoloc.training.pairs.sampling import CropSide, PairGeometry
from geoloc.validation import ConfigModel, ConfigPath, OneOrMore, Text, wrap_in_list


def _require_file(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"{path} is not a file")
    return path


type ExistingFile = Annotated[ConfigPath, AfterValidator(_require_file)]
type LearningRate = Annotated[float, Field(gt=0, le=1)]


class TrainerSettings(ConfigModel):
    """The keys under `trainer` that Lightning does not check itself."""

    max_epochs: int = Field(ge=-1)
    log_every_n_steps: NonNegativeInt


class TaskSettings(ConfigModel):
    learning_rate: LearningRate
    weight_decay: NonNegativeFloat
    trunk_rate: NonNegativeFloat = 1
    frozen_stages: NonNegativeInt = 0


class LossSettings(ConfigModel):
    temperature: float = Field(1, ge=1e-3, le=10)
    margin: float = Field(0, ge=0, le=2)
    mining: Literal["hard", "semihard"] = "semihard"
    visits: PositiveInt = 1
    memory_batches: NonNegativeInt = 0


class SourceSettings(ConfigModel):
    weight: PositiveFloat


class ManifestEntry(ConfigModel):
    """One source under `data.manifest`."""

    path: str
    """A file or directory, relative to `data.root`."""
    origin: str
    terms: str
    sha256: Text


class DataSettings(ConfigModel):
    manifest: dict[str, ManifestEntry] | None = None
    sources: dict[str, SourceSettings]
    count: PositiveInt = 1
    size_px: PositiveInt = 1
    resolution_m: Annotated[float, Field(ge=1e-3)] | None = None


class AugmentSettings(ConfigModel):
    geometry: PairGeometry


class DecisionSettings(ConfigModel):
    """The keys under `decision`. The files are checked at the start, because they are first read after training."""

    trials: NonNegativeInt
    evidence: list[ExistingFile]
    restart: bool
    false_fix_rate: float = Field(gt=0, le=0.5)
    encoder: ExistingFile | None
    matcher: ExistingFile | None

    @field_validator("restart")
    @classmethod
    def _require_trials(cls, restart: bool, info: ValidationInfo) -> bool:
        if restart and not (info.data.get("trials") or info.data.get("evidence")):
            raise ValueError("that needs decision.trials or decision.evidence to fit to")
        return restart


class MiningSettings(ConfigModel):
    trials: PositiveInt
    validation_trials: PositiveInt


class PositionSettings(ConfigModel):
    """The keys under `positions`, for `experiment=classification_seasonal`."""

    blocks: OneOrMore[Literal["residual", "inception", "dense"]]
    areas: PositiveInt
    window_px: CropSide
    steps: PositiveInt
    step_m: float = Field(ge=1e-3)
    step_px: PositiveInt
    latitude_deg: float = Field(ge=-90, le=90)
    learning_rate: LearningRate
    weight_decay: NonNegativeFloat
    dropout: float = Field(ge=0, le=1)


class TrainSettings(ConfigModel):
    """The root of the config. Hydra passes `task`, `loss`, `data` and `trainer` on, so they are only checked here."""

    seed: int = Field(ge=0, lt=2**32)
    imports: Annotated[list[Text], BeforeValidator(wrap_in_list)]
    loader: LoaderSettings
    split: Split
    data: DataSettings
    augment: AugmentSettings
    loss: LossSettings
    task: TaskSettings
    trainer: TrainerSettings
    decision: DecisionSettings
    mining: MiningSettings | None = None
    positions: PositionSettings | None = None
