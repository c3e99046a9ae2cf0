"""Measure the tracker: accuracy on real flights, recovery, latency, speed, memory and a truncated video.

The video is generated: a simulated camera flies over arroio's map. Memory is read on Linux.
For `flights`, each flight's photos are encoded as a video. `directories` tracks them as they are. The other
parts track them without the joint adjustment.
"""

import csv
import math
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from time import perf_counter

import av
import cv2
import numpy as np
from common import GEOLOC, Flight, create_parser, locate_in_index
from dual_track import track_both_ways
from laps import (
    CAMERA_OPTIONS,
    FULL_HD,
    HEIGHT_M,
    HFOV_DEG,
    LAP_FRAMES,
    Lap,
    encode_video,
    loop_packets,
    read_resident_mb,
)

from geoloc import Locator, NoFix, RefusalCode, Tracker
from geoloc.batch import BatchSearch
from geoloc.evaluation.scoring.flight import FlightScore
from geoloc.inputs.video import read_video
from geoloc.outputs.formats.writers import open_writer
from geoloc.recordings import TelemetryOptions, open_flight
from geoloc.search.photo_locator import Trace
from geoloc.search.search import MapEvidence, SearchResult
from geoloc.tracking.photos import track_photos
from geoloc.tracking.recording import track_recording

SEQUENCES = ["arroio", "ariel", "ariel-low"]
DIRECTORIES = ["fengyuan", "seneca"]
DENIED_FRAMES, CUT_FRAMES = 15, 8
CAMERA = {"height_m": HEIGHT_M, "hfov_deg": HFOV_DEG}
BIT_RATE = 30_000_000  # About what a consumer drone records.
PHOTO_BITS = 800_000  # About the size of the flights' JPEG files.


class DenyingLocator(Locator):
    """A locator that refuses the frames whose names are in `denied_names`."""

    denied_names = frozenset()

    def trace(self, frame, *arguments, **options):
        if frame.name in self.denied_names:
            return Trace(NoFix.from_code(RefusalCode.AMBIGUOUS), MapEvidence(), SearchResult([]), {})
        return super().trace(frame, *arguments, **options)


def open_frames(source, **options):
    return open_flight(source, TelemetryOptions(**options)).frames


class TrackedFlight(Flight):
    def __init__(self, data, work, name):
        super().__init__(data / "flights" / name)
        self.locator = DenyingLocator.open(self.ensure_index(work))

    @cached_property
    def frames(self):
        return list(open_frames(self.directory / "frames", telemetry=self.directory / "telemetry.csv"))

    def track_frames(self, frames, denied=()):
        """Track `frames` once, refusing those named in `denied`. Return the unsmoothed and the smoothed results."""
        self.locator.denied_names = frozenset(denied)
        results = track_both_ways(self.locator, frames, adjusted=False)
        self.locator.denied_names = frozenset()
        return results

    def track_video(self, path):
        """Encode the photos at `path`, at the flight's own rate. Return the video's unsmoothed and smoothed results."""
        first, second, *_ = self.frames
        rate_hz = 1 / Fraction(second.time_s - first.time_s)
        images = (cv2.imread(job.photo, cv2.IMREAD_COLOR_RGB) for job in self.jobs)
        encode_video(path, images, first.image().shape[1::-1], int(PHOTO_BITS * rate_hz), rate_hz=rate_hz)
        frames = open_frames(path, telemetry=self.directory / "telemetry.csv", time_offset_s=first.time_s)
        return track_both_ways(self.locator, frames)


def format_score(score: FlightScore):
    return f"{score}, worst {max(score.errors_m[score.is_fix], default=math.nan):.1f} m"


@dataclass
class TrackingBenchmark:
    """The parts of the benchmark, with the directories and the inputs that they share."""

    data: Path
    work: Path
    scratch: Path
    flight_names: list

    @cached_property
    def arroio(self) -> TrackedFlight:
        return TrackedFlight(self.data, self.work, "arroio")

    def measure_flights(self):
        for name in self.flight_names:
            flight = TrackedFlight(self.data, self.work, name)
            for mode, results in flight.track_video(self.scratch / f"{name}.mp4").items():
                score = FlightScore.from_results(results, flight.truth.values())
                print(f"{name} {mode}: {format_score(score)}", flush=True)

    def measure_directories(self):
        """Track each flight's directory of photos, and compare the radii with those of the photos alone."""
        for name in DIRECTORIES:
            flight = TrackedFlight(self.data, self.work, name)
            search, times_s = BatchSearch(flight.locator, flight.jobs), range(len(flight.jobs))
            tracked = [photo.result for photo in track_photos(search, times_s, Tracker(flight.locator))]
            alone = locate_in_index(self.work / name, flight.jobs)
            ratios = [
                getattr(result, "radius95_m", math.inf) / lone.radius95_m
                for result, lone in zip(tracked, alone, strict=True)
                if getattr(lone, "lat", None) is not None
            ]
            print(f"{name}: {format_score(flight.score_results(tracked))}; radius over that alone:", end=" ")
            print(f"median {np.median(ratios):.2f}, maximum {max(ratios):.3f}", flush=True)

    def measure_latency(self):
        """Print the time of one call, from a decoded frame to its result, with synchronous searches."""
        times_by_kind, tracker = defaultdict(list), Tracker(self.arroio.locator, live=False)
        frames = [lazy_frame.to_frame() for lazy_frame in self.arroio.frames[::12]]
        self.arroio.locator.locate(frames[0])  # Start-up is not timed.
        for frame in frames:
            for variant in (frame, replace(frame, image=frame.image[:, ::-1].copy())):
                result = self.arroio.locator.locate(variant)
                times_by_kind[f"locate, {result.status}"].append(result.ms)
        for lazy_frame in open_frames(self.write_laps(1), **CAMERA):
            result = tracker.update(lazy_frame.to_frame(), lazy_frame.time_s)
            times_by_kind[f"update, {getattr(result, 'source', result.status)}"].append(result.ms)
        for kind, ms in times_by_kind.items():
            print(f"{kind}: {len(ms)} calls, median {np.median(ms):.0f} ms, worst {max(ms):.0f} ms")

    def measure_denial(self):
        """Print the error and the radius while `DENIED_FRAMES` consecutive frames get no map fix."""
        flight, lead_count = self.arroio, 10
        for start in range(40, len(flight.frames) - DENIED_FRAMES, 70):
            frames, denied = flight.frames[start - lead_count : start + DENIED_FRAMES], slice(lead_count, None)
            unsmoothed = flight.track_frames(frames, {frame.name for frame in frames[denied]})["unsmoothed"][denied]
            radii_m = " → ".join(
                f"{getattr(result, 'radius95_m', math.nan):.1f}" for result in (unsmoothed[0], unsmoothed[-1])
            )
            print(
                f"denied from {start}, unsmoothed: {format_score(flight.score_results(unsmoothed))}, radius {radii_m} m"
            )

    def measure_cut_recovery(self):
        """Print how many frames the tracker needs to recover after a jump to another part of the flight."""
        flight = self.arroio
        for before, after in ((20, 190), (110, 290), (200, 60), (300, 140)):
            frames = flight.frames[before : before + CUT_FRAMES] + flight.frames[after : after + CUT_FRAMES]
            for mode, results in flight.track_frames(frames).items():
                score = flight.score_results(results)
                recovery_frame = next(
                    (n for n, is_right in enumerate(score.is_right[CUT_FRAMES:], 1) if is_right), None
                )
                print(f"cut {before} → {after}, {mode}: right from frame {recovery_frame}; {score}")

    def measure_speed(self):
        video, results = self.write_laps(4), []
        tracker = Tracker(self.arroio.locator)
        self.arroio.locator.locate(self.arroio.frames[0].to_frame())  # Start-up is not timed.
        started_s = perf_counter()
        frame_count = sum(1 for _ in read_video(video))
        decoded_s = perf_counter()
        track_recording(tracker, open_frames(video, **CAMERA), results.append)
        decode_ms, track_ms = (
            1000 * (decoded_s - started_s) / frame_count,
            1000 * (perf_counter() - decoded_s) / frame_count,
        )
        print(f"1080p: decoding {decode_ms:.2f} ms a frame, tracking {track_ms:.2f}, {track_ms / decode_ms:.2f} times")
        score = FlightScore.from_results(results, map(self.lap.get_true_position, range(frame_count)))
        print(f"1080p: {format_score(score)}, mean ms {np.mean([r.ms for r in results]):.2f}")

    def measure_memory(self):
        sizes_mb = {}

        def sample_memory(frames):
            for frame_number, frame in enumerate(frames, 1):
                if frame_number % 1000 == 0:
                    sizes_mb[frame_number] = read_resident_mb()
                yield frame

        frames = sample_memory(open_frames(self.write_laps(20), **CAMERA))
        with open_writer(self.scratch / "long.csv", track=True) as writer:
            track_recording(Tracker(self.arroio.locator), frames, writer.write)
        print(f"resident MB, by frame: {sizes_mb}")

    def measure_truncation(self):
        data, video, output_path = (
            self.write_laps(1).read_bytes(),
            self.scratch / "truncated.mp4",
            self.scratch / "track.csv",
        )
        video.write_bytes(data[: len(data) // 2])
        options = ["--index", self.work / "arroio", "--out", output_path, *CAMERA_OPTIONS]
        status = subprocess.run([GEOLOC, "track", video, *options]).returncode
        rows = list(csv.DictReader(output_path.read_text().splitlines()))
        fixes = sum(row["status"] == "fix" for row in rows)
        print(f"half of {LAP_FRAMES} frames: {len(rows)} rows, {fixes} fixes, exit status {status}")

    @cached_property
    def lap(self) -> Lap:
        return Lap(self.arroio.locator.index, self.arroio)

    def write_laps(self, lap_count):
        """Write a video of `lap_count` laps, and return its path."""
        lap = encode_video(self.work / "lap.mp4", self.lap.render_frames(FULL_HD), FULL_HD, BIT_RATE)
        with av.open(str(path := self.scratch / "laps.mp4"), "w", options={"movflags": "faststart"}) as target:
            for packet in loop_packets(lap, target, lap_count):
                target.mux(packet)
        return path


if __name__ == "__main__":
    parts = {
        "flights": TrackingBenchmark.measure_flights,
        "directories": TrackingBenchmark.measure_directories,
        "denial": TrackingBenchmark.measure_denial,
        "cut": TrackingBenchmark.measure_cut_recovery,
        "latency": TrackingBenchmark.measure_latency,
        "speed": TrackingBenchmark.measure_speed,
        "memory": TrackingBenchmark.measure_memory,
        "truncated": TrackingBenchmark.measure_truncation,
    }
    parser = create_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--flights", nargs="+", choices=SEQUENCES, default=SEQUENCES)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = TrackingBenchmark(args.data, args.work, Path(scratch), args.flights)
        for part in args.parts:
            parts[part](bench)
