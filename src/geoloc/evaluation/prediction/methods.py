"""The methods that a run compares, each paired with every encoder that it can use."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from geoloc.baselines.registry import BASELINES, load_baseline_class
from geoloc.errors import GeolocError
from geoloc.evaluation.settings import PIPELINE_METHOD, Settings
from geoloc.index.manifest import MANIFEST
from geoloc.index.reading import Index
from geoloc.matching.choice import open_matchers
from geoloc.matching.names import DEFAULT_MATCHER, MATCHERS
from geoloc.plugins import is_import_path
from geoloc.runtime.devices import resolve_device
from geoloc.runtime.weights import read_weights

DIGEST_LENGTH = 8


@dataclass(frozen=True)
class MethodConfig:
    """A method and its weights."""

    name: str
    matcher: str | None
    """The matcher that follows geoloc's retrieval, or `None` for a baseline."""
    encoder_path: Path | None
    weights_path: Path | None
    """The weights of the matcher or of the baseline."""
    weights_label: str
    """Identifies both weights files in the tables."""


def list_methods(settings: Settings) -> list[MethodConfig]:
    """Return the methods of `settings`. An invalid name, weights file or device raises `GeolocError`."""
    resolve_device(settings.device)
    matchers = {name: _parse_matcher_name(name) for name in settings.methods}
    weights_paths = _assign_weights(settings, {matcher or name for name, matcher in matchers.items()})
    encoders = label_encoders([Index(settings.index).encoder_path] if settings.index else settings.encoder)
    methods = []
    for name, matcher in matchers.items():
        weights_path = weights_paths.get(matcher or name)
        labels = [label_weights(weights_path)] if weights_path else []
        if matcher:
            open_matchers(matcher, weights_path, settings.device)
            methods += [
                MethodConfig(name, matcher, encoder_path, weights_path, " + ".join([encoder_label, *labels]))
                for encoder_label, encoder_path in encoders.items()
            ]
        else:
            load_baseline_class(name, weights_path)
            methods.append(MethodConfig(name, None, None, weights_path, "".join(labels)))
    return methods


def label_encoders(paths: list[Path]) -> dict[str, Path]:
    """Check that each of `paths` holds an encoder, and return them by label."""
    for path in paths:
        read_weights(path, "encoder")
    return {label_weights(path): path for path in paths}


def label_weights(path: Path) -> str:
    """Return NAME@SHA256-PREFIX for `path`. The file of a training run or an index is named after its directory."""
    directory = next((parent for parent in path.parents[:2] if (parent / MANIFEST).exists()), path.parent)
    name = directory.name if path.stem in ("encoder", "matcher") else path.stem
    if path.is_dir():
        return name
    with path.open("rb") as file:
        return f"{name}@{hashlib.file_digest(file, 'sha256').hexdigest()[:DIGEST_LENGTH]}"


def _parse_matcher_name(method_name: str) -> str | None:
    """Return the matcher that `method_name` selects, or `None` if it names a baseline."""
    prefix, separator, matcher = method_name.partition("+")
    if prefix == PIPELINE_METHOD and (not separator or matcher in MATCHERS or is_import_path(matcher)):
        return matcher or DEFAULT_MATCHER
    if method_name in BASELINES or is_import_path(method_name):
        return None
    choices = ", ".join([PIPELINE_METHOD, *(f"{PIPELINE_METHOD}+{name}" for name in MATCHERS), *BASELINES])
    raise GeolocError(
        f"there is no method called {method_name!r}; choose from {choices}, or name geoloc+module:Matcher"
    )


def _assign_weights(settings: Settings, names: set[str]) -> dict[str, Path]:
    """Return the files of `settings.matcher_weights`, keyed by the matchers and baselines in `names`."""
    weights = settings.matcher_weights or {}
    if isinstance(weights, Path):
        if len(names) > 1:
            raise GeolocError(
                f"{weights} could be for {' or '.join(sorted(names))}; write matcher_weights={{NAME:FILE}}"
            )
        weights = dict.fromkeys(names, weights)
    # A Hydra key cannot contain a colon, so the key of a plug-in is its class name.
    names_by_key = {name.rpartition(":")[2]: name for name in names} | {name: name for name in names}
    for key, path in weights.items():
        if key not in names_by_key:
            raise GeolocError(f"matcher_weights names {key}; the methods use only {', '.join(sorted(names))}")
        if not path.exists():
            raise GeolocError(f"{path} does not exist; name the weights of {key}")
    return {names_by_key[key]: path for key, path in weights.items()}
