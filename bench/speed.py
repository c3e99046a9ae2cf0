"""Measure speed and scaling, as ratios within one run. It needs an idle machine."""

import math
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import (
    FLIGHTS,
    GEOLOC,
    Flight,
    compute_mean_ms,
    create_parser,
    locate_in_index,
    read_column_mean,
    time_command,
)

from geoloc import Frame, Locator, SearchArea, Telemetry
from geoloc.index.manifest import Manifest
from geoloc.inputs.maps.mosaic import open_map
from geoloc.inputs.photos.reading import read_photo
from geoloc.runtime.embedder import Embedder
from geoloc.runtime.parallel import map_in_threads
from geoloc.runtime.threads import get_thread_count
from geoloc.runtime.weights import PRETRAINED_ENCODER
from geoloc.synthetic.landscape import Landscape
from geoloc.synthetic.rasters import write_map

PEERS_SCRIPT = Path(__file__).with_name("peers.py")
DEFAULT_FLIGHTS = [*FLIGHTS, "seneca", "snow-survey"]
PEER_FRAMES = {"xfeat": 6, "aliked-lightglue": 1}
"""A peer searches every window for every frame, so its time hardly varies and a sample is enough."""
SAMPLE_FRAMES = 15
ENCODER_PASS_PX = 512


def compare_with_peers(args):
    """Print each flight's mean time per photo for geoloc and each peer, and the geometric mean of the ratios."""
    ratios = {peer: [] for peer in args.peers}
    for name in args.flights:
        flight, output_path = Flight(args.data / "flights" / name), args.work / f"{name}.csv"
        inputs = flight.directory / "frames", "--telemetry", flight.directory / "telemetry.csv"
        index = flight.ensure_index(args.work)
        time_command(GEOLOC, "locate", *inputs, "--independent", "--index", index, "--out", output_path)
        geoloc_ms = read_column_mean(output_path, "ms")
        print(f"{name}: geoloc {geoloc_ms:.1f} ms", end="")
        for peer in args.peers:
            output_path, frame_step = args.work / f"{name}-{peer}.csv", math.ceil(len(flight.jobs) / PEER_FRAMES[peer])
            options = "--peers", peer, "--every", frame_step, "--out", args.work
            time_command(sys.executable, PEERS_SCRIPT, flight.directory, *options)
            ratios[peer].append(read_column_mean(output_path, "ms") / geoloc_ms)
            print(f", {peer} {read_column_mean(output_path, 'ms'):.0f} ms ({ratios[peer][-1]:.1f}×)", end="")
        print(flush=True)
    for peer, values in ratios.items():
        print(f"geometric mean against {peer}: {np.exp(np.log(values).mean()):.1f}×")


def measure_startup(args):
    """Compare the command's time for one photo with the time to import torch and timm."""
    index = Flight(args.data / "flights/fengyuan").ensure_index(args.work)
    commands = (
        (GEOLOC, "locate", args.data / "inputs/photos/dji_mini2_fengyuan.jpg", "--independent", "--index", index),
        (sys.executable, "-c", "import torch, timm"),
    )
    (geoloc_s, megabytes), (imports_s, _) = np.median(
        [[time_command(*command) for command in commands] for _ in range(3)], axis=0
    )
    print(
        f"one photo {geoloc_s:.2f} s and {megabytes:.0f} MB, "
        f"torch and timm {imports_s:.2f} s: {geoloc_s / imports_s:.2f}×"
    )


def read_sample_frames(flight):
    jobs = flight.jobs[:: math.ceil(len(flight.jobs) / SAMPLE_FRAMES)]
    return [read_photo(job.photo, job.telemetry) for job in jobs]


def measure_latency_ms(locator: Locator, frames):
    """Return the mean time to locate one of the decoded `frames`, after a warm-up."""
    locator.locate(frames[0])  # Opens the networks.
    return compute_mean_ms([locator.locate(frame) for frame in frames])


def measure_telemetry_speedup(args):
    for name in args.flights:
        flight = Flight(args.data / "flights" / name)
        locator, frames = Locator.open(flight.ensure_index(args.work)), read_sample_frames(flight)
        with_ms = measure_latency_ms(locator, frames)
        without_ms = measure_latency_ms(locator, [Frame(frame.image, Telemetry()) for frame in frames])
        print(
            f"{name}: {with_ms:.0f} ms with telemetry, {without_ms:.0f} ms with none: {without_ms / with_ms:.1f}×",
            flush=True,
        )


def measure_refusals(args):
    """Compare the median time of a lone fix with that of a refusal, for frames of the next flight in the list."""
    flights = [Flight(args.data / "flights" / name) for name in args.flights]
    for flight, other in zip(flights, flights[1:] + flights[:1], strict=True):
        locator, frames = Locator.open(flight.ensure_index(args.work)), read_sample_frames(flight)
        results = [locator.locate(frame) for frame in frames + read_sample_frames(other)]
        fix_ms = np.median([result.ms for result in results[: len(frames)] if result.status == "fix"])
        refusal_ms = np.median([result.ms for result in results[len(frames) :]])
        print(
            f"{flight.directory.name}: fix {fix_ms:.0f} ms, refusal {refusal_ms:.0f} ms: {refusal_ms / fix_ms:.1f}×",
            flush=True,
        )


@contextmanager
def run_busy_processes(count):
    with ExitStack() as stack:
        for _ in range(count):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(process.kill)
        yield


def measure_contention(args):
    """Compare timings on an idle machine with those beside one busy process for each core."""
    flight = Flight(args.data / "flights/arroio")
    index, inputs = (
        flight.ensure_index(args.work),
        (flight.directory / "frames", "--telemetry", flight.directory / "telemetry.csv"),
    )
    locator, frames = Locator.open(index), read_sample_frames(flight)
    measures = {
        "Locator.locate": lambda: measure_latency_ms(locator, frames) / 1000,
        "geoloc track --no-smooth": lambda: time_command(GEOLOC, "track", *inputs, "--no-smooth", "--index", index)[0],
    }
    for name, measure_seconds in measures.items():
        idle_s = measure_seconds()
        with run_busy_processes(get_thread_count()):
            busy_s = measure_seconds()
        print(f"{name}: {idle_s:.3f} s idle, {busy_s:.3f} s beside busy processes: {busy_s / idle_s:.1f}×", flush=True)


def measure_index_build(args):
    """Compare the time of an index build with that of the encoder alone on every core."""
    build_s, peak_mb = time_command(
        GEOLOC, "index", "build", args.data / "areas/landquart.tif", "--out", args.work / "landquart"
    )
    manifest, embed = Manifest.read(args.work / "landquart"), Embedder(PRETRAINED_ENCODER)
    image = np.random.default_rng(0).integers(0, 255, (1, ENCODER_PASS_PX, ENCODER_PASS_PX, 3), np.uint8)
    passes = [np.ones(image.shape[:3], bool)] * 8 * get_thread_count()
    for _ in range(2):  # The first round opens the network.
        started = time.perf_counter()
        list(map_in_threads(lambda mask: embed(image, mask), passes))
    encoder_s = (time.perf_counter() - started) / len(passes) / ENCODER_PASS_PX**2 * 64 * sum(manifest.tiles)
    megabytes = sum(manifest.file_bytes.values()) / 1e6 / (manifest.tiles[0] * (8 * 0.5) ** 2 / 1e6)
    print(
        f"landquart: build {build_s:.1f} s, "
        f"the encoder alone on its imaged pixels {encoder_s:.1f} s: {build_s / encoder_s:.2f}×"
    )
    print(f"it peaks at {peak_mb:.0f} MB; the index takes {megabytes:.1f} MB for the pixels of a km² at 0.5 m/px")


def measure_scaling(args):
    """Compare midwest's map alone with the same map beside nine generated maps of its size."""
    flight, landscape = Flight(args.data / "flights/midwest"), Landscape(2)
    grid, maps = open_map([flight.directory / "map.tif"]).grid, [flight.directory / "map.tif"]
    for map_index in range(1, 10):
        row, column = divmod(map_index, 5)
        window = grid.window(column * grid.width, row * grid.height, grid.width, grid.height)
        maps.append(args.work / f"generated-{map_index}.tif")
        if not maps[-1].exists():
            write_map(maps[-1], landscape.render(replace(window, plane=landscape.plane)), window)
    near_jobs = [
        replace(job, near=SearchArea(position.lat, position.lon, 200))
        for job, position in zip(flight.jobs, flight.truth.values(), strict=True)
    ]
    for name, sources in (("small", maps[:1]), ("large", maps)):
        build_s, megabytes = time_command(GEOLOC, "index", "build", *sources, "--out", args.work / name)
        area_km2 = Manifest.read(args.work / name).tiles[0] * (8 * grid.resolution_m) ** 2 / 1e6
        print(f"{area_km2:.0f} km²: built in {build_s:.0f} s and {megabytes:.0f} MB")
        results = locate_in_index(args.work / name, flight.jobs)
        near_ms = compute_mean_ms(locate_in_index(args.work / name, near_jobs))
        print(f"  {flight.format_summary(results)}; with --near {near_ms:.1f} ms", flush=True)


PARTS = {
    "peers": compare_with_peers,
    "hints": measure_telemetry_speedup,
    "refusal": measure_refusals,
    "start": measure_startup,
    "busy": measure_contention,
    "build": measure_index_build,
    "scale": measure_scaling,
}

if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--peers", nargs="*", choices=PEER_FRAMES, default=["xfeat"])
    parser.add_argument("--flights", nargs="+", default=DEFAULT_FLIGHTS)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    for part in args.parts:
        PARTS[part](args)
