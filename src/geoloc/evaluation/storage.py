"""The files predictions.csv and truth.csv. They are written separately, and joined only for scoring."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from geoloc.errors import GeolocError
from geoloc.evaluation.prediction.results import MAX_CANDIDATES, PredictionRecord
from geoloc.evaluation.scenes.scene import Scene, Trial
from geoloc.files import write_atomically
from geoloc.geometry.geodesy import LatLon
from geoloc.outputs.formats.tables import escape_formula
from geoloc.outputs.guard import make_signature_predicate

METHOD_COLUMNS, SCENE_COLUMNS = ["method", "weights"], ["flight", "altitude_m"]
KEY_COLUMNS = [*METHOD_COLUMNS, *SCENE_COLUMNS]

type Row = dict[str, Any]


def write_predictions(directory: Path, records: Iterable[PredictionRecord]) -> None:
    """Write predictions.csv in `directory`, with one row for each of `records`, in order."""
    write_table(directory / "predictions.csv", pd.DataFrame(map(_build_prediction_row, records)))


def write_truth(directory: Path, scenes: list[Scene]) -> None:
    """Write truth.csv in `directory`. It replaces only a file from an earlier evaluation, never a flight's own."""
    path = directory / "truth.csv"
    if path.exists() and not make_signature_predicate(",file,on_map,")(path):
        raise GeolocError(f"{path} is not from an earlier evaluation; set hydra.run.dir to another directory")
    rows = (
        _build_key_cells(scene, trial)
        | {"on_map": trial.on_map}
        | _build_position_cells("true_", trial.centre, trial.camera)
        for scene in scenes
        for trial in scene.trials
    )
    write_table(path, pd.DataFrame(rows))


def read_frames(directory: Path) -> pd.DataFrame:
    """Return the rows of predictions.csv in `directory`, in order, each joined with its row of truth.csv."""
    predictions, truth = (_read_table(directory / name) for name in ("predictions.csv", "truth.csv"))
    return predictions.merge(truth, how="left", on=[*SCENE_COLUMNS, "file"], validate="many_to_one")


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write `table` to `path` atomically as CSV, with text escaped so that no spreadsheet runs it as a formula."""
    text_columns = {name: table[name].map(escape_formula) for name in table.select_dtypes(exclude=["number", "bool"])}
    write_atomically(path, table.assign(**text_columns).to_csv(index=False).encode(errors="backslashreplace"))


def _read_table(path: Path) -> pd.DataFrame:
    """Read the CSV file at `path`. Names such as 01 or NA remain strings."""
    dtypes = {"altitude_m": "Int64", "weights": str, "flight": str, "file": str}
    return pd.read_csv(path, dtype=dtypes, keep_default_na=False, na_values=[""]).fillna({"weights": "", "flight": ""})


def _build_prediction_row(record: PredictionRecord) -> Row:
    prediction, grid = record.prediction, record.grid
    placement = prediction.diagnostics.placement if prediction.diagnostics else None
    candidates = prediction.candidates or []
    row: Row = {
        "method": record.method.name,
        "weights": record.method.weights_label,
        **_build_key_cells(record.scene, record.trial),
        "status": prediction.status,
        "reason": prediction.reason,
        **_build_position_cells("", prediction.centre, prediction.camera),
        "radius95_m": prediction.radius95_m,
        "source": prediction.source,
        "matches": placement and len(placement.inliers),
        "inliers": placement and int(placement.inliers.sum()),
        "map_width_m": round(grid.width * grid.resolution_m),
        "map_height_m": round(grid.height * grid.resolution_m),
        "map_resolution_m": round(grid.resolution_m, 2),
        "candidates": None if prediction.candidates is None else len(candidates),
    }
    for index in range(MAX_CANDIDATES):
        positions = candidates[index] if index < len(candidates) else (None, None)
        row |= _build_position_cells(f"rank{index + 1}_", *positions)
    return row | {f"{stage}_ms": round(ms, 1) for stage, ms in ({"total": 0} | prediction.stage_ms).items()}


def _build_key_cells(scene: Scene, trial: Trial) -> Row:
    return {"flight": scene.flight_name, "altitude_m": scene.altitude_m, "file": trial.name}


def _build_position_cells(prefix: str, centre: LatLon | None, camera: LatLon | None) -> Row:
    """Return the cells `lat`, `lon`, `center_lat` and `center_lon`, with `prefix` before each name."""
    return {
        f"{prefix}{infix}{axis}": round(getattr(position, axis), 9) if position else None
        for infix, position in (("", camera), ("center_", centre))
        for axis in ("lat", "lon")
    }
