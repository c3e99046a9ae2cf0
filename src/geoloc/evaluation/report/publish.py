"""The text description of a run, and its upload to Weights & Biases."""

from pathlib import Path

import pandas as pd
from omegaconf import DictConfig, OmegaConf

from geoloc.errors import GeolocError
from geoloc.evaluation.prediction.methods import MethodConfig, label_weights
from geoloc.evaluation.scenes.scene import Scene
from geoloc.evaluation.scoring.flight import RIGHT_FIX_M, WRONG_FIX_M
from geoloc.evaluation.settings import CONDITION_GROUPS, Settings
from geoloc.runtime.weights import PRETRAINED_ENCODER


def describe_run(
    config: DictConfig, settings: Settings, scenes: list[Scene], methods: list[MethodConfig]
) -> tuple[str, list[str]]:
    """Return the title of the run, and notes on its imagery, scoring rule, conditions and weights."""
    rule = (
        f"A fix is right within {settings.wrong_fix_m or RIGHT_FIX_M:g} m of the truth, wrong beyond "
        f"{settings.wrong_fix_m or WRONG_FIX_M:g} m, and imprecise in between. A refusal counts as a miss."
    )
    paths = dict.fromkeys(path for method in methods for path in (method.encoder_path, method.weights_path))
    weights_notes = [f"{label_weights(path)} is {path}." for path in paths if path and path != PRETRAINED_ENCODER]
    if settings.flight_directories:
        title = f"Flight{'s' * (len(scenes) > 1)} {', '.join(scene.flight_name for scene in scenes)}"
        scoring = (
            "Errors are those of the image centre where its true position is known, and otherwise of the camera. "
            "For a method that estimates no camera position, the image centre is used. "
            "Each photo is located alone, except in the rows marked adjusted, where the flight's photos are located "
            "together."
        )
        return title, [f"{scoring} {rule}", *weights_notes]
    title = f"Altitude sweep on {settings.area.name if settings.area else 'the generated landscape'}"
    source = "The imagery is generated and shows no real place. Add area=MAP.tif for figures on real ground."
    if settings.area:
        imagery = settings.query_area.name if settings.query_area else "the map's own imagery"
        source = f"Frames are simulated from {imagery}, on flat ground. Any change of season or sensor is synthetic."
    groups = (f"{group} ({', '.join(f'{k} {v}' for k, v in config[group].items())})" for group in CONDITION_GROUPS)
    conditions = f"Seed {settings.seed}; {'; '.join(groups)}.".replace("'", "").replace("[]", "none")
    return title, [source, f"Errors are those of the image centre. {rule}", conditions, *weights_notes]


def log_to_wandb(config: DictConfig, output_directory: Path, results: pd.DataFrame, timings: pd.DataFrame) -> None:
    """Log both tables and the report in `output_directory` to Weights & Biases, if `config` selects that logger."""
    if not (node := OmegaConf.select(config, "logger.wandb")):
        return
    import wandb

    options = {key: value for key, value in node.items_ex(resolve=False) if key not in ("_target_", "save_dir")}
    mode = "offline" if options.pop("offline") else "online"
    try:
        run = wandb.init(dir=output_directory, mode=mode, config=OmegaConf.to_container(config), **options)
    except (wandb.Error, TypeError) as error:
        raise GeolocError(f"W&B rejected the run, whose results are in {output_directory}: {error}") from error
    with run:
        tables = {"results": results, "timings": timings}
        run.log({name: wandb.Table(dataframe=table.astype({"altitude_m": float})) for name, table in tables.items()})
        run.log({"report": wandb.Html(str(output_directory / "report.html"), inject=False)})
