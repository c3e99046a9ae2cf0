"""Validation of Hydra configs against pydantic models."""

from pathlib import Path
from typing import Annotated, Any

from omegaconf import DictConfig, OmegaConf
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from geoloc.errors import GeolocError


class ConfigModel(BaseModel):
    """The base class of config nodes. It converts no types, and ignores the keys for which it has no field."""

    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)


def resolve_path(value: Any) -> Path:
    """Return the absolute path that the config value `value` names."""
    if value is None or isinstance(value, list | dict):
        raise ValueError("give one path")
    return Path(str(value)).expanduser().resolve()  # Hydra parses a name such as 2020 as a number.


def wrap_in_list(value: Any) -> list[Any]:
    """Return `value` if it is a list, and otherwise a list that holds it."""
    return value if isinstance(value, list) else [value]


def _expand_pair(value: Any) -> tuple[Any, Any]:
    """Return a list of two values as a tuple, and a single value twice."""
    if len(values := wrap_in_list(value)) not in (1, 2):
        raise ValueError("give one number, or two as [a,b]")
    return values[0], values[-1]


type ConfigPath = Annotated[Path, BeforeValidator(resolve_path)]
type Text = Annotated[str, BeforeValidator(lambda value: str(value))]
"""A string that Hydra may have parsed as a number."""
type Pair[T] = Annotated[tuple[T, T], BeforeValidator(_expand_pair)]
"""A range or a size. A single value stands for both elements."""
type OneOrMore[T] = Annotated[list[T], Field(min_length=1), BeforeValidator(wrap_in_list)]


def validate_config[Model: BaseModel](config: DictConfig, model: type[Model]) -> Model:
    """Return `config` as an instance of `model`, or raise a one-line `GeolocError` that names the first invalid key.

    Only the top-level keys that are fields of `model` are resolved.
    """
    nodes = {key: config[key] for key in model.model_fields if key in config}
    try:
        return model.model_validate(
            {k: OmegaConf.to_container(v, resolve=True) if OmegaConf.is_config(v) else v for k, v in nodes.items()}
        )
    except ValidationError as error:
        detail = error.errors()[0]
        # A location also holds list indices and the bracketed names of union members.
        key = ".".join(part for part in detail["loc"] if isinstance(part, str) and "[" not in part)
        value = "missing" if detail["type"] == "missing" else detail["input"]
        advice = detail["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        raise GeolocError(f"{key} is {value}; {advice[0].lower()}{advice[1:]}") from error
