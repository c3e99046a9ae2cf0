"""A run's directory, and the checks that keep a run from corrupting an earlier run's weights."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from geoloc.errors import GeolocError

CHECKPOINT_NAME = "last.ckpt"
SETTINGS_NAME = "settings.yaml"
KEYS_FIXED_ON_RESUME = "seed", "task", "model", "loss", "data", "augment", "split"


def prepare_run_directory(config: DictConfig, directory: Path) -> Path | None:
    """Record a new run's settings in `directory`, or check a resumed run's. Return the checkpoint to resume from."""
    checkpoint = directory / CHECKPOINT_NAME
    if config.resume is None:
        initial_weights = OmegaConf.select(config, "model.path") or OmegaConf.select(config, "task.matcher")
        if initial_weights and Path(str(initial_weights)).resolve().parent == directory.resolve():
            raise GeolocError(
                f"this run would replace {initial_weights}, which it starts from; give hydra.run.dir another directory"
            )
    elif not checkpoint.exists() and any(directory.glob("*.safetensors")):  # Starting again would replace them.
        raise GeolocError(f"{directory} has weights but no {CHECKPOINT_NAME} to resume from; start a new run")
    record_or_check_settings(config, directory, KEYS_FIXED_ON_RESUME)
    return checkpoint if config.resume is not None and checkpoint.exists() else None


def record_or_check_settings(config: DictConfig, directory: Path, keys: Sequence[str]) -> None:
    """Write `keys` of a new run's `config` to `directory`. For a resumed run, raise if they differ from the file."""
    settings, path = select_settings(config, keys), directory / SETTINGS_NAME
    if config.resume is None:
        OmegaConf.save(settings, path)
        return
    if not path.exists():
        raise GeolocError(f"{directory} has no {SETTINGS_NAME} to resume from; name the directory of an earlier run")
    recorded: Any = OmegaConf.to_container(OmegaConf.load(path))
    if changed := [key for key in keys if settings[key] != recorded.get(key)]:
        raise GeolocError(f"{changed[0]} is not as in {path}; resume with the arguments of that run")


def select_settings(config: DictConfig, keys: Sequence[str] = KEYS_FIXED_ON_RESUME) -> Any:
    """Return the top-level `keys` of `config` as plain containers, with unresolved interpolations."""
    return OmegaConf.to_container(OmegaConf.masked_copy(config, list(keys)))
