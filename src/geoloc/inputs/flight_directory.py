"""A flight that is stored in one directory, as evaluation and training read it."""

import logging
from dataclasses import dataclass
from pathlib import Path

from geoloc.errors import GeolocError
from geoloc.frame import Telemetry
from geoloc.inputs.maps.sources import MAP_SUFFIXES
from geoloc.inputs.photos.discovery import find_photos
from geoloc.inputs.telemetry.log import TelemetryLog
from geoloc.inputs.telemetry.reading import read_telemetry

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FlightDirectory:
    """The files of one flight, and the telemetry of each photo."""

    map_path: Path
    photos: dict[Path, Telemetry]
    dem_path: Path | None
    truth_path: Path | None


def open_flight_directory(directory: Path) -> FlightDirectory:
    """Find the map, `frames/`, and the optional `telemetry.csv`, `dem.tif` and `truth.csv` in `directory`."""
    if not (directory / "frames").is_dir():
        raise GeolocError(
            f"{directory} has no frames/ directory; a flight holds map.tif, frames/ and perhaps telemetry.csv"
        )
    entries = {path.name.lower(): path for path in sorted(directory.iterdir())}
    maps = [entries[name] for name in ("map", *(f"map{suffix}" for suffix in MAP_SUFFIXES)) if name in entries]
    if len(maps) != 1:
        raise GeolocError(
            f"{directory} has {len(maps)} maps; give it one, as map.tif, another format, or a directory map/"
        )
    names = {str(photo): photo for photo in find_photos([directory / "frames"])}
    log = TelemetryLog()
    if telemetry_path := entries.get("telemetry.csv"):
        log = read_telemetry(telemetry_path)
        for line in log.describe_mismatches(names):
            logger.warning(line)
    rows = log.match_rows(list(names))
    photos = {photo: row.telemetry if (row := rows[name]) else Telemetry() for name, photo in names.items()}
    return FlightDirectory(maps[0], photos, entries.get("dem.tif"), entries.get("truth.csv"))
