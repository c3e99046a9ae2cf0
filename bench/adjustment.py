"""Measures the joint adjustment: its accuracy on real flights, its refusals, and its speed against --independent."""

import multiprocessing
import resource
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from common import FLIGHTS, Flight, create_parser, ensure_index

from geoloc import Fix, Locator, Telemetry
from geoloc.adjustment.flight import locate_flight
from geoloc.batch import BatchSearch, Job, locate_independently
from geoloc.evaluation.scoring.flight import FlightScore
from geoloc.synthetic.landscape import Landscape
from geoloc.synthetic.rasters import write_map

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from surveys import HFOV_DEG, make_reader, photograph_survey, plan_survey, plant_orchard

SURVEYS = ["fengyuan", "ariel-low", "snow-survey", "seneca", "ariel", "arroio"]
OTHER_MAPS = ["fengyuan", "seneca", "snow-survey", "arroio"]
HFOV_FACTORS = (0.5, 0.7, 0.85, 1.2, 1.4, 2)
TIMED_RUN_COUNT = 3


def run_jobs(index_path, jobs, locate=locate_flight):
    """Return the results of `jobs` on one thread, and the CPU time for each in milliseconds."""
    locator, start_s = Locator.open(index_path, threads=1), time.process_time()
    results = [located.result for located in locate(BatchSearch(locator, jobs))]
    return results, 1000 * (time.process_time() - start_s) / len(jobs)


def report_run(label, flight, index_path, jobs, locate=locate_flight):
    results, cpu_ms = run_jobs(index_path, jobs, locate)
    sources = Counter(result.source for result in results if isinstance(result, Fix))
    print(f"{label}: {flight.score_results(results)}, {dict(sources)}, {cpu_ms:.0f} ms of CPU", flush=True)
    return results


def measure_flights(flights, work):
    """Locate each flight together and alone."""
    for name, flight in flights.items():
        for label, locate in (("together", locate_flight), ("alone", locate_independently)):
            report_run(f"{name}, {label}", flight, flight.ensure_index(work), flight.jobs, locate)


def measure_shuffled(flights, work):
    """Locate the surveys in a random order, with only the field of view."""
    for name in ("seneca", "snow-survey"):
        jobs = [replace(job, telemetry=Telemetry(hfov_deg=job.telemetry.hfov_deg)) for job in flights[name].jobs]
        jobs = [jobs[index] for index in np.random.default_rng(0).permutation(len(jobs))]
        report_run(f"{name}, shuffled", flights[name], flights[name].ensure_index(work), jobs)


def measure_lens(flights, work):
    """Locate ariel and fengyuan with the field of view multiplied by each of `HFOV_FACTORS`."""
    for name, factor in product(filter(flights.__contains__, ("ariel", "fengyuan")), HFOV_FACTORS):
        flight = flights[name]
        jobs = [
            replace(job, telemetry=replace(job.telemetry, hfov_deg=factor * job.telemetry.hfov_deg))
            for job in flight.jobs
        ]
        for label, locate in (("together", locate_flight), ("alone", locate_independently)):
            report_run(f"{name}, field of view × {factor}, {label}", flight, flight.ensure_index(work), jobs, locate)


def measure_weak(flights, work):
    """Locate snow-survey without the photos that are located alone."""
    flight = flights["snow-survey"]
    alone, _ = run_jobs(flight.ensure_index(work), flight.jobs, locate_independently)
    jobs = [job for job, result in zip(flight.jobs, alone, strict=True) if not isinstance(result, Fix)]
    report_run("snow-survey, weak photos", flight, flight.ensure_index(work), jobs)


def measure_disjoint(flights, work):
    """Time photos that overlap nothing: those of midwest that are 400 m from every earlier one."""
    flight, jobs = flights["midwest"], []
    for job in flight.jobs:
        if all(flight.truth[job.name].compute_distance_m(flight.truth[other.name]) > 400 for other in jobs):
            jobs.append(job)
    compare_times("disjoint photos", flight.ensure_index(work), jobs)


def measure_times(flights, work):
    """Time the surveys together and alone."""
    for name in ("seneca", "snow-survey"):
        compare_times(name, flights[name].ensure_index(work), flights[name].jobs)


def compare_times(label, index_path, jobs):
    """Print the median CPU time for each of `jobs`, together and alone. The runs alternate, to cancel any drift."""
    times_ms = [
        [run_jobs(index_path, jobs, locate)[1] for locate in (locate_flight, locate_independently)]
        for _ in range(TIMED_RUN_COUNT)
    ]
    together_ms, alone_ms = np.median(times_ms, axis=0)
    print(f"{label}: {together_ms:.0f} ms together, {alone_ms:.0f} ms alone: {together_ms / alone_ms:.2f}×", flush=True)


def measure_off_map(flights, work):
    """Count the fixes of each survey when it is mirrored, and on three other flights' maps. There should be none."""
    for name in filter(flights.__contains__, SURVEYS):
        jobs = flights[name].jobs
        frames = (job.read_frame() for job in jobs)
        mirrored = [Job(replace(frame, image=cv2.flip(frame.image, 1)), frame.telemetry) for frame in frames]
        others = [other for other in OTHER_MAPS if other != name][:3]
        for map_name, trial_jobs in [(name, mirrored), *((other, jobs) for other in others)]:
            results, _ = run_jobs(Flight(flights[name].directory.with_name(map_name)).ensure_index(work), trial_jobs)
            label = "mirrored" if map_name == name else f"on the map of {map_name}"
            print(f"{name}, {label}: {sum(isinstance(each, Fix) for each in results)} fixes of {len(jobs)}", flush=True)


def measure_intruders(flights, work):
    """Mix photos of other flights into seneca. None of those should get a fix."""
    flight = flights["seneca"]
    intruders = [*flights["arroio"].jobs[:60:10], *flights["fengyuan"].jobs[:4], *flights["szada"].jobs[:2]]
    results, _ = run_jobs(flight.ensure_index(work), flight.jobs[:50] + intruders + flight.jobs[50:])
    intruder_fixes = sum(isinstance(result, Fix) for result in results[50 : 50 + len(intruders)])
    score = flight.score_results(results[:50] + results[50 + len(intruders) :])
    print(f"seneca with {len(intruders)} intruders: {score}; {intruder_fixes} of the intruders have a fix")


def measure_orchard(flights, work):
    """Locate generated surveys across rows of identical and of varied trees, with an exact map."""
    landscape = Landscape(3)
    grid, poses = landscape.grid(600, 600, 0.3), plan_survey(8, 15)
    summer, autumn = (landscape.render(grid, season) for season in ("summer", "autumn"))
    for variation in (0, 0.3, 1):
        map_path = work / f"generated-orchard-{variation}.tif"
        write_map(map_path, plant_orchard(summer, grid, 130, variation), grid)
        read = make_reader(plant_orchard(autumn, grid, 130, variation), grid)
        jobs = [Job(frame, Telemetry()) for frame in photograph_survey(read, landscape.plane, poses)]
        results, _ = run_jobs(ensure_index(map_path, map_path.with_suffix(""), map_accuracy_m=0), jobs)
        print(f"orchard, variation {variation}: {describe_generated(results, landscape, poses)}", flush=True)


def measure_hover(flights, work):
    """Time 100 and 500 copies of one photo of fengyuan, each shifted by a few pixels. Time should be linear."""
    flight, rng = flights["fengyuan"], np.random.default_rng(0)
    frame = flight.jobs[2].read_frame()
    for count in (100, 500):
        images = (np.roll(frame.image, rng.integers(-3, 4, 2), axis=(0, 1)) for _ in range(count))
        jobs = [Job(replace(frame, image=image), Telemetry()) for image in images]
        report_run(f"hover of {count}", flight, flight.ensure_index(work), jobs)


def measure_scale(flights, work):
    """Time generated surveys of 300 and 3,000 photos, each in a process of its own."""
    landscape, directory = Landscape(4), work / "generated-survey"
    grid, poses = landscape.grid(2200, 2200, 0.4), plan_survey(39, 77)[:3000]
    if not directory.exists():
        (directory / "frames").mkdir(parents=True)
        landscape.write_map(directory / "map.tif", grid.at_resolution(0.6))
        read = make_reader(landscape.render(grid, "autumn"), grid)
        for frame in photograph_survey(read, landscape.plane, poses):
            cv2.imwrite(str(directory / "frames" / frame.name), frame.image[..., ::-1])
    index_path = ensure_index(directory / "map.tif", directory / "index", map_accuracy_m=0)
    for indices in (
        [index for index in range(12 * 77) if (index % 77 if index // 77 % 2 else 76 - index % 77) < 25],
        range(3000),
    ):
        jobs = [Job(directory / "frames" / f"{index:04}.jpg", Telemetry(hfov_deg=HFOV_DEG)) for index in indices]
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(
                pool.submit(time_survey, index_path, jobs, landscape, [poses[index] for index in indices]).result(),
                flush=True,
            )


def time_survey(index_path, jobs, landscape, poses):
    results, cpu_ms = run_jobs(index_path, jobs)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return (
        f"{describe_generated(results, landscape, poses)}, {cpu_ms * len(jobs) / 1000:.0f} s of CPU, {peak_mb:.0f} MB"
    )


def describe_generated(results, landscape, poses):
    return str(FlightScore.from_results(results, [landscape.plane.to_wgs84(pose.position_m) for pose in poses]))


PARTS = {
    "flights": measure_flights,
    "shuffled": measure_shuffled,
    "lens": measure_lens,
    "weak": measure_weak,
    "times": measure_times,
    "disjoint": measure_disjoint,
    "off-map": measure_off_map,
    "intruders": measure_intruders,
    "orchard": measure_orchard,
    "hover": measure_hover,
    "scale": measure_scale,
}


def main():
    parser = create_parser(__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--flights", nargs="+", default=list(dict.fromkeys(SURVEYS + FLIGHTS)))
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    flights = {name: Flight(arguments.data / "flights" / name) for name in arguments.flights}
    for part in arguments.parts:
        PARTS[part](flights, arguments.work)


if __name__ == "__main__":
    main()
