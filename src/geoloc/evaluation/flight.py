"""Real flights, read from a flight directory or by a dataset plug-in."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from geoloc.errors import GeolocError
from geoloc.evaluation.scenes.scene import Scene, Trial, fingerprint_files
from geoloc.evaluation.settings import Settings
from geoloc.frame import Telemetry
from geoloc.geometry.geodesy import LatLon
from geoloc.inputs.flight_directory import open_flight_directory
from geoloc.inputs.maps.mosaic import open_map
from geoloc.inputs.photos.header import read_tags
from geoloc.inputs.photos.reading import read_photo
from geoloc.inputs.telemetry.log import LogRow, TelemetryLog
from geoloc.inputs.truth import read_photo_truth, read_truth
from geoloc.plugins import load_plugin

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RecordedFlight:
    """One flight, as a dataset's reader returns it."""

    name: str
    maps: list[Path]
    """The sheets of one map."""
    trials: list[Trial]
    dem: Path | None = None


def build_flight_scenes(settings: Settings) -> list[Scene]:
    """Return a scene for each flight in `settings.flight_directories`."""
    read_flights = load_plugin(settings.dataset) if settings.dataset else read_flight
    flights = [
        (directory, flight)
        for directory in settings.flight_directories
        for flight in _validate_flights(read_flights(directory), settings.dataset)
    ]
    if settings.index and len(flights) > 1:
        raise GeolocError(f"index covers one map, and there are {len(flights)} flights; use cache=DIR instead")
    name_counts = Counter(flight.name for _, flight in flights)
    return [
        _build_scene(
            flight, flight.name if name_counts[flight.name] == 1 else f"{flight.name} in {directory}", settings
        )
        for directory, flight in flights
    ]


def read_flight(directory: Path) -> list[RecordedFlight]:
    """Read the one flight in `directory`. Frames that have no true position are omitted with a warning."""
    flight = open_flight_directory(directory)
    photos = list(flight.photos)
    truths = _read_listed_truths(flight.truth_path, photos) if flight.truth_path else map(_read_embedded_truth, photos)
    trials = [
        photo_trial(photo.relative_to(directory).as_posix(), photo, flight.photos[photo], camera, centre)
        for photo, (camera, centre) in zip(photos, truths, strict=True)
        if camera or centre
    ]
    if not trials:
        raise GeolocError(f"no frame of {directory} has a true position; list their file, lat and lon in truth.csv")
    if len(trials) < len(photos):
        logger.warning(f"{directory}: frames with no true position are omitted ({len(photos) - len(trials)})")
    return [RecordedFlight(directory.name, [flight.map_path], trials, flight.dem_path)]


def photo_trial(
    name: str, photo: Path, telemetry: Telemetry, camera: LatLon | None = None, centre: LatLon | None = None
) -> Trial:
    """Return a trial of `photo`, whose true position is `camera` or `centre`. Its frame has no GPS tags."""
    return Trial(name, lambda: replace(read_photo(photo, telemetry), gps=None), camera, centre)


def _validate_flights(flights: Any, reader: str | None) -> list[RecordedFlight]:
    """Return the result of the plug-in `reader` as a list, or raise `GeolocError` if it could not be scored."""
    flights = list(flights) if isinstance(flights, Iterable) else []
    if not flights or not all(isinstance(flight, RecordedFlight) and flight.trials for flight in flights):
        raise GeolocError(f"{reader} must return a list of RecordedFlight, each with at least one trial")
    for items in (flights, *(flight.trials for flight in flights)):
        [(name, count)] = Counter(str(item.name) for item in items).most_common(1)
        if count > 1:
            raise GeolocError(f"{reader} returns the name {name} {count} times; flight and trial names must be unique")
    if names := [trial.name for flight in flights for trial in flight.trials if not (trial.camera or trial.centre)]:
        raise GeolocError(f"{reader} gives {names[0]} no true position; set its camera or centre, or omit it")
    return flights


def _build_scene(flight: RecordedFlight, name: str, settings: Settings) -> Scene:
    """Return the scene of `flight`, with at most `settings.frames` evenly spaced trials."""
    trials = flight.trials
    if settings.frames and settings.frames < len(trials):
        trials = [trials[index] for index in np.linspace(0, len(trials) - 1, settings.frames).round().astype(int)]
    source = open_map(flight.maps, settings.crs)
    grid = source.grid.at_resolution(max(source.grid.resolution_m, settings.map_resolution_m or 0))
    fingerprint, map_paths = "".join(map(fingerprint_files, flight.maps)), flight.maps if grid == source.grid else None
    return Scene(None, grid, source.read, fingerprint, trials, name, map_paths, flight.dem)


def _read_listed_truths(path: Path, photos: list[Path]) -> list[tuple[LatLon | None, LatLon | None]]:
    """Return the (camera, centre) position of each photo from the table at `path`, which lists cameras only.

    File names are matched as in a telemetry log: case-insensitively, and with or without the extension.
    """
    truth = read_truth(path)
    rows = TelemetryLog([LogRow(Telemetry(), name) for name in truth]).match_rows([str(photo) for photo in photos])
    return [(truth[row.file] if row and row.file else None, None) for row in rows.values()]


def _read_embedded_truth(photo: Path) -> tuple[LatLon | None, LatLon | None]:
    """Return the camera position from the GPS tags of `photo`, and the centre position from its georeference."""
    try:
        camera, position = read_tags(photo).gps, read_photo_truth(photo)
    except GeolocError as error:
        logger.warning(error)
        return None, None
    return camera, None if position == camera else position
