"""Rejection of command-line overrides that Hydra accepts, but that are misspelt, mistyped or have no effect."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hydra import compose
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import MISSING, DictConfig, OmegaConf

from geoloc.errors import GeolocError

OPEN_KEYS = frozenset({"trainer", "logger", "data.sources", "data.arguments"})
"""These nodes accept additional keys, as does any node with a `_target_`. Their consumers validate those keys."""

type UnusedKeyFinder = Callable[[DictConfig], Mapping[str, str]]
"""Returns the keys that the job of a config ignores, each with a phrase that completes "KEY has no effect"."""


def check_overrides(name: str, overrides: Sequence[str], find_unused_keys: UnusedKeyFinder) -> None:
    """Raise `GeolocError` if any of `overrides` is invalid for conf/`name`.yaml. Hydra must be initialised."""
    defaults = compose(name, return_hydra_config=True)
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    groups = [str(item.input_line) for item in parsed if item.key_or_group in defaults.hydra.runtime.choices]
    config = compose(name, list(overrides))
    _check_node("", OmegaConf.to_container(config), OmegaConf.to_container(compose(name, groups)))
    if missing_keys := _find_missing_keys(OmegaConf.to_container(config)):
        raise GeolocError(f"this config needs a value: add {' '.join(f'{key}=…' for key in missing_keys)}")
    for unused_key, condition in find_unused_keys(config).items():
        for key in (item.key_or_group for item in parsed if f"{item.key_or_group}.".startswith(f"{unused_key}.")):
            if OmegaConf.select(config, key) != OmegaConf.select(defaults, key):
                raise GeolocError(f"{key} has no effect {condition}; omit it")


def _check_node(key: str, value: Any, default: Any) -> None:
    """Raise `GeolocError` if `value`, the node at `key`, differs from `default` in its keys or value types."""
    if isinstance(default, dict) and isinstance(value, dict):
        prefix = f"{key}." if key else ""
        if key not in OPEN_KEYS and "_target_" not in default:
            for name in value.keys() - default.keys():
                suggestions = difflib.get_close_matches(str(name), default, 1)
                advice = f"did you mean {prefix}{suggestions[0]}?" if suggestions else "--cfg job lists the settings"
                raise GeolocError(f"there is no setting called {prefix}{name}; {advice}")
            for name in default.keys() - value.keys():
                raise GeolocError(f"{prefix}{name} cannot be removed; keep it, or give it another value")
        for name in default.keys() & value.keys():
            _check_node(f"{prefix}{name}", value[name], default[name])
    elif isinstance(default, bool) and not isinstance(value, bool):
        raise GeolocError(f"{key} is {value}; give true or false")
    elif isinstance(default, dict) and value is not None:
        raise GeolocError(f"{key} is a group of settings; set one of them, such as {key}.{next(iter(default), 'NAME')}")
    elif type(default) in (int, float) and not _is_numeric(value) and not key.startswith("trainer."):
        raise GeolocError(f"{key} is {value}; give a number")


def _is_numeric(value: Any) -> bool:
    """Return whether `value` is a number, `None`, or an interpolation that may resolve to a number."""
    return value is None or type(value) in (int, float) or str(value).startswith("${")


def _find_missing_keys(node: object, prefix: str = "") -> list[str]:
    """Return the dotted keys under `node` whose value is `???`."""
    # OmegaConf.missing_keys resolves interpolations, and so fails on those that refer to a missing key.
    if not isinstance(node, dict):
        return [prefix.removesuffix(".")] if node == MISSING else []
    return [key for name, value in node.items() for key in _find_missing_keys(value, f"{prefix}{name}.")]
