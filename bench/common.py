"""Code that the benchmarks share. docs/benchmarks.md describes the data directory."""

import argparse
import csv
import math
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from geoloc import Locator, build_index
from geoloc.batch import BatchSearch, Job, locate_independently
from geoloc.evaluation.scoring.flight import FlightScore
from geoloc.geometry.geodesy import LocalPlane
from geoloc.geometry.grid import Grid
from geoloc.inputs.telemetry.reading import read_telemetry
from geoloc.inputs.truth import read_truth

FLIGHTS = ["arroio", "fengyuan", "ariel", "ariel-low", "midwest", "snow", "szada", "joplin"]
GEOLOC = Path(sys.executable).with_name("geoloc")
REAL_EVIDENCE = Path(__file__).with_name("evidence.jsonl.gz")
SIMULATED_EVIDENCE = Path(__file__).with_name("evidence-simulated.jsonl.gz")
TIMER_CODE = """import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def create_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the data directory")
    parser.add_argument("work", type=Path, help="the directory for indexes and results; existing indexes are reused")
    return parser


def time_command(*command):
    """Run `command`, and return its wall time in seconds and its peak memory in megabytes."""
    # A child's peak memory starts at its parent's, so a small process runs the command.
    timer = subprocess.run([sys.executable, "-c", TIMER_CODE, *map(str, command)], capture_output=True, text=True)
    if timer.returncode:
        sys.exit(f"failed: {command}\n{timer.stderr}")
    seconds, kilobytes = map(float, timer.stdout.split())
    return seconds, kilobytes / 1024


def ensure_index(map_path, directory, **settings):
    """Build an index of `map_path` in `directory` unless it exists, and return `directory`."""
    if not directory.exists():
        build_index(map_path, directory, **settings)
    return directory


@dataclass
class Flight:
    """A flight directory, with the true position and the job of one frame in every `frame_step`."""

    directory: Path
    frame_step: int = 1

    def __post_init__(self):
        self.truth = dict(list(read_truth(self.directory / "truth.csv").items())[:: self.frame_step])
        telemetry = read_telemetry(self.directory / "telemetry.csv")
        self.jobs = [Job(self.directory / "frames" / name, telemetry.get_by_file(name)) for name in self.truth]

    def ensure_index(self, work_directory, **settings):
        return ensure_index(self.directory / "map.tif", work_directory / self.directory.name, **settings)

    def score_results(self, results) -> FlightScore:
        """Return the score of `results`, which are matched to the true positions by file name."""
        return FlightScore.from_results(results, [self.truth[result.file] for result in results])

    def format_summary(self, results):
        return f"{self.score_results(results)}, {compute_mean_ms(results):.1f} ms"


def get_group(flight_name):
    """Return the group of trials that is held out with a flight. Both ariels show the same ground."""
    return flight_name.removesuffix("-low")


def locate_in_index(index_path, jobs, **locator_fields):
    """Return the result of each of `jobs`, located alone as with `geoloc locate --independent`."""
    locator = replace(Locator.open(index_path), **locator_fields)
    return [located.result for located in locate_independently(BatchSearch(locator, jobs))]


def compute_mean_ms(results):
    return np.mean([result.ms for result in results])


def read_column_mean(path, column):
    with path.open(newline="") as file:
        return np.mean([float(row[column]) for row in csv.DictReader(file)])


def build_site_mosaic(sites, resolution_m):
    """Tile as many `sites` as fill a square. Return one mosaic for each date that all of them have, and its grid."""
    columns = math.isqrt(len(sites))
    images_by_site = [site.load() for site in sites[: columns**2]]
    date_count, site_px = (
        min(map(len, images_by_site)),
        min(min(site_images[0].shape[:2]) for site_images in images_by_site),
    )
    squares = np.array(
        [[image[:site_px, :site_px] for image in site_images[:date_count]] for site_images in images_by_site]
    )
    squares = squares.reshape(columns, columns, *squares.shape[1:]).transpose(2, 0, 3, 1, 4, 5)
    side_px = columns * site_px
    half_m = side_px * resolution_m / 2
    grid = Grid(LocalPlane(39.7, -121.8), resolution_m, -half_m, half_m, side_px, side_px)
    return squares.reshape(date_count, side_px, side_px, 3), grid
