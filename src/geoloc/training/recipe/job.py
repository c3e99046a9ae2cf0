"""`experiment=recipe_cpu` and `recipe_gpu`: the encoder, both stages of the matcher, and the acceptance model."""

import logging
from pathlib import Path

from hydra import compose
from hydra.utils import get_method
from omegaconf import DictConfig, OmegaConf, open_dict
from pytorch_lightning import seed_everything

from geoloc.errors import GeolocError
from geoloc.files import lock_output
from geoloc.runtime.weights import PRETRAINED_ENCODER, PRETRAINED_MATCHER, read_weights
from geoloc.training.data.folder import require_directory
from geoloc.training.recipe.manifest import verify_manifest
from geoloc.training.run_directory import CHECKPOINT_NAME, SETTINGS_NAME, record_or_check_settings
from geoloc.training.settings import TrainSettings
from geoloc.validation import validate_config

log = logging.getLogger(__name__)

ENCODER_NAME, MATCHER_NAME = PRETRAINED_ENCODER.name, PRETRAINED_MATCHER.name
FINISHED_NAME = "finished"
"""An empty file that marks the directory of a finished stage."""
SHARED_KEYS = "seed", "imports", "model", "data", "split", "trainer", "logger"
"""Every stage takes these from the recipe's config, in place of its experiment's."""
KEYS_FIXED_ON_RESUME = "seed", "model", "data", "split", "recipe"
STAGE_EXPERIMENTS = {
    "encoder": "shipped_encoder",
    "fine": "shipped_matcher",
    "coarse": "judge",
    "acceptance": "decision",
}
STAGE_INPUTS = {
    "coarse": {"decision.encoder": f"encoder/{ENCODER_NAME}", "task.matcher": f"fine/{MATCHER_NAME}"},
    "acceptance": {"decision.encoder": f"encoder/{ENCODER_NAME}", "decision.matcher": f"coarse/{MATCHER_NAME}"},
}
"""The keys through which a stage reads the weights of earlier stages."""


def run_recipe(config: DictConfig, directory: Path) -> None:
    """Run each unfinished stage in a subdirectory of `directory`, and write the final weights to `directory`."""
    if "path" in config.model:
        raise GeolocError("the recipe starts from ImageNet, so model=shipped does not apply; omit it")
    if config.trainer.devices != 1 or config.trainer.get("num_nodes", 1) != 1:
        raise GeolocError("the recipe runs in one process; omit trainer=ddp, trainer.devices and trainer.num_nodes")
    if config.resume is None and (directory / SETTINGS_NAME).exists():
        raise GeolocError(f"{directory} holds an earlier run; continue it with resume=, or choose another directory")
    stages = {name: _compose_stage(config, name) for name in STAGE_EXPERIMENTS}
    manifest = validate_config(config, TrainSettings).data.manifest or {}
    if entries := [entry for name, entry in manifest.items() if name in config.data.sources]:
        verify_manifest(require_directory(config.data.root), entries)
        log.info("All %d sources in data.manifest match their checksums", len(entries))
    with lock_output(directory / SETTINGS_NAME):
        record_or_check_settings(config, directory, KEYS_FIXED_ON_RESUME)
        for name, stage in stages.items():
            if (directory / name / FINISHED_NAME).exists():
                log.info("Skipping the %s stage, which has finished", name)
            else:
                _run_stage(name, stage, directory.resolve())
        # Both files get the acceptance model, so that it also applies if they replace the pretrained weights.
        encoder = read_weights(directory / "acceptance" / ENCODER_NAME, "encoder")
        matcher = read_weights(directory / "coarse" / MATCHER_NAME, "matcher")
        encoder.write(directory / ENCODER_NAME)
        matcher.write(directory / MATCHER_NAME, decision=encoder.header["decision"])
    log.info("Use --encoder %s with --matcher-weights %s", directory / ENCODER_NAME, directory / MATCHER_NAME)


def _compose_stage(config: DictConfig, name: str) -> DictConfig:
    """Return the validated config of the stage `name`: its experiment, then `SHARED_KEYS`, then `recipe.NAME`."""
    stage = compose("train", [f"experiment={STAGE_EXPERIMENTS[name]}"])
    with open_dict(stage):
        stage.update(OmegaConf.masked_copy(config, list(SHARED_KEYS)))
        stage.decision.trials = 0  # Only the last stage fits the acceptance model.
        stage.merge_with(config.recipe[name])
    try:
        validate_config(stage, TrainSettings)
    except GeolocError as error:
        raise GeolocError(f"recipe.{name}.{error}") from error
    return stage


def _run_stage(name: str, stage: DictConfig, recipe_directory: Path) -> None:
    directory = recipe_directory / name
    directory.mkdir(exist_ok=True)
    for key, path in STAGE_INPUTS.get(name, {}).items():
        OmegaConf.update(stage, key, str(recipe_directory / path))
    stage.resume = str(directory) if (directory / CHECKPOINT_NAME).exists() else None
    log.info("%s the %s stage in %s", "Resuming" if stage.resume else "Starting", name, directory)
    seed_everything(stage.seed, workers=True, verbose=False)
    get_method(stage.job)(stage, directory)
    (directory / FINISHED_NAME).touch()
