"""A reader for UAV-VisLoc (Xu et al., 2024), which has NN/drone/, NN/NN.csv and NN/satelliteNN.tif for each flight."""

from pathlib import Path

from geoloc.errors import GeolocError
from geoloc.evaluation.flight import RecordedFlight, photo_trial
from geoloc.evaluation.scenes.scene import Trial
from geoloc.frame import Telemetry
from geoloc.inputs.table import parse_table, read_table_text
from geoloc.inputs.truth import read_truth

# `height` is not read: the lens is not stated, and some flights measure it from sea level. Flight 07 has no `Phi1`.
COLUMNS = {"file": ("filename",), "heading_deg": ("Phi1",)}


def read_flights(root: Path) -> list[RecordedFlight]:
    """Read the flights under `root`, which is the whole dataset or the directory of one flight."""
    directories = [path.parent for pattern in ("drone", "[0-9][0-9]/drone") for path in sorted(root.glob(pattern))]
    if not directories:
        raise GeolocError(f"{root} is not UAV-VisLoc; name the directory that holds 01/drone/, 02/drone/ and so on")
    return [RecordedFlight(path.name, _find_map_sheets(path), _read_trials(path)) for path in directories]


def _find_map_sheets(directory: Path) -> list[Path]:
    """Return the GeoTIFF sheets of the map of the flight in `directory`. Flight 09 has four."""
    if sheets := sorted(directory.glob("satellite*.tif")):
        return sheets
    raise GeolocError(f"{directory} has no satellite{directory.name}.tif; unpack the dataset again")


def _read_trials(directory: Path) -> list[Trial]:
    path = directory / f"{directory.name}.csv"
    centres, table = read_truth(path), parse_table(read_table_text(path), path, COLUMNS, required=[["file"]])
    rows = {record.cells["file"]: record.cells for record in table.records}
    trials = []
    for name, centre in centres.items():
        if not (photo := directory / "drone" / name).is_file():
            raise GeolocError(f"{path} lists {name}, which is not in {photo.parent}; unpack the dataset again")
        heading = rows.get(name, {}).get("heading_deg")
        telemetry = Telemetry(heading_deg=table.parse_number(heading) % 360 if heading else None)
        trials.append(photo_trial(name, photo, telemetry, centre=centre))
    return trials
