"""Measure `geoloc track` on a 1080p stream at 30 frames a second, sent over loopback: latency, accuracy and memory.

It runs in real time, and needs an idle machine. Memory is read on Linux. The parts are:
  found   generated video of a camera that circles over arroio's map
  lost    the same over mirrored ground, so that every search fails
  arroio  that flight's photos and telemetry at the pace it was flown: each photo is enlarged, and shown for a second.
          It is for accuracy: the jump to each photo needs SIFT, which real video seldom does, and that adds latency
  memory  `found`, for 20 minutes
"""

import json
import math
import socket
import subprocess
import sys
import threading
from dataclasses import asdict, dataclass, field
from time import monotonic, sleep

import av
import cv2
import numpy as np
from common import Flight, create_parser
from laps import CAMERA_OPTIONS, FULL_HD, LAP_FRAMES, RATE_HZ, Lap, encode_video, loop_packets, read_resident_mb

from geoloc.evaluation.scoring.flight import FlightScore
from geoloc.geometry.geodesy import LatLon
from geoloc.index.reading import Index

LINK_BIT_RATE = 8_000_000  # About what a drone's video link carries.
STILLS_BIT_RATE = 2_000_000  # A static photo spends a whole second's bits on one frame.
LATENCY_LIMIT_MS = 100
MINUTE_FRAMES = 60 * RATE_HZ
DELAY_FRAMES = {"mpegts": 2, "nut": 0}
"""The number of later frames that FFmpeg must receive before it emits a frame, by container format."""


@dataclass
class StreamRun:
    """The output and measurements of one run of `geoloc track` on a stream."""

    rows: list = field(default_factory=list)
    """The command's output lines, each with its `frame` index and the time at which it was read."""
    sent_s: list = field(default_factory=list)
    resident_mb: list = field(default_factory=list)
    """The resident memory at the end of each minute."""

    def read_rows(self, lines):
        for line in lines:
            row = json.loads(line)
            self.rows.append(row | {"read_s": monotonic(), "frame": round(row["time_s"] * RATE_HZ)})

    def score_rows(self, get_true_position):
        """Return the score of the rows' camera positions.

        `get_true_position` maps a frame index to its true position.
        """
        fixes = ((row["lat"], row["lon"], get_true_position(row["frame"])) for row in self.rows)
        errors_m = [
            np.nan if lat is None else LatLon(lat, lon).compute_distance_m(true_position)
            for lat, lon, true_position in fixes
        ]
        return FlightScore.from_errors(np.array(errors_m))

    def print_report(self, title, score: FlightScore):
        counts = f"{score.is_right.sum()} right, {score.is_imprecise.sum()} imprecise, {score.wrong_count} wrong"
        print(f"{title}: {len(self.rows)} lines for {len(self.sent_s)} frames, {counts}")
        latencies_ms = {
            "from sending a frame to reading its line": [
                1000 * (row["read_s"] - self.sent_s[row["frame"]]) for row in self.rows
            ],
            "latency_ms, as the lines state it": [row["latency_ms"] for row in self.rows],
        }
        for name, ms in latencies_ms.items():
            median, p99, worst = np.percentile(ms, [50, 99, 100])
            within_limit = f"{np.mean(np.less_equal(ms, LATENCY_LIMIT_MS)):.1%} within {LATENCY_LIMIT_MS} ms"
            print(f"  {name}: {within_limit}; median {median:.0f}, 99th percentile {p99:.0f}, worst {worst:.0f} ms")
        print(f"  resident MB after each minute: {self.resident_mb}", flush=True)


def find_free_address():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()


def stream_video(video, options, lap_count=1, before_frame=lambda frame_index: None) -> StreamRun:
    """Send `video` to `geoloc track` over UDP in real time, calling `before_frame` with each frame's index."""
    address, run = "udp://{}:{}".format(*find_free_address()), StreamRun()
    command = [
        sys.executable,
        "-c",
        "from geoloc.cli.main import main; main()",
        "track",
        address,
        "--index",
        index_path,
    ]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        if "waiting" not in (first_line := process.stderr.readline()):
            raise SystemExit(first_line + process.stderr.read())
        reader = threading.Thread(target=run.read_rows, args=[process.stdout])
        reader.start()
        try:
            with av.open(f"{address}?pkt_size=1316", "w", args.format, options={"flush_packets": "1"}) as target:
                started_s = monotonic() + 0.5
                for frame_index, packet in enumerate(loop_packets(video, target, lap_count)):
                    sleep(max(0, started_s + frame_index / RATE_HZ - monotonic()))
                    before_frame(frame_index)
                    run.sent_s.append(monotonic())
                    target.mux(packet)
                    if len(run.sent_s) % MINUTE_FRAMES == 0:
                        run.resident_mb.append(read_resident_mb(process.pid))
            sleep(0.3)
        finally:
            process.terminate()
            reader.join()
        if process.wait():
            raise SystemExit(process.stderr.read())
    return run


def measure_laps(title, minutes, mirrored=False):
    path = args.work / f"live-{'mirrored' if mirrored else 'lap'}.mkv"
    video = encode_video(path, lap.render_frames(FULL_HD, mirrored), FULL_HD, LINK_BIT_RATE, tune="zerolatency")
    run = stream_video(video, CAMERA_OPTIONS, math.ceil(minutes * MINUTE_FRAMES / LAP_FRAMES))
    run.print_report(title, run.score_rows(lap.get_true_position))


def measure_on_map():
    measure_laps("found", args.minutes)


def measure_off_map():
    measure_laps("lost", args.minutes, mirrored=True)


def measure_memory():
    measure_laps("memory", args.memory_minutes)


def measure_arroio():
    """Stream arroio's photos with their telemetry, and print the accuracy."""
    jobs, truth, telemetry_address = flight.jobs[: args.photos], list(flight.truth.values()), find_free_address()
    paths = [flight.directory / "frames" / name for name in flight.truth][: len(jobs)]
    photos = (cv2.resize(cv2.imread(path, cv2.IMREAD_COLOR_RGB), FULL_HD) for path in paths)
    path = args.work / f"live-arroio-{len(jobs)}.mkv"
    video = encode_video(path, photos, FULL_HD, STILLS_BIT_RATE, repeats=RATE_HZ, tune="zerolatency")
    with socket.socket(type=socket.SOCK_DGRAM) as sender:

        def send_telemetry(frame_index):
            job = jobs[max(frame_index - DELAY_FRAMES[args.format], 0) // RATE_HZ]
            sender.sendto(json.dumps(asdict(job.telemetry)).encode(), telemetry_address)

        run = stream_video(
            video, ["--telemetry", "udp://{}:{}".format(*telemetry_address)], before_frame=send_telemetry
        )
    score = run.score_rows(lambda frame: truth[frame // RATE_HZ])
    run.print_report("arroio", score)
    photo_indices = [row["frame"] // RATE_HZ for row in run.rows]
    right_counts, line_counts = (np.bincount(photo_indices, weights, len(jobs)) for weights in (score.is_right, None))
    right_fraction = np.mean(right_counts / np.maximum(line_counts, 1))
    print(
        f"  {right_fraction:.1%} of {len(jobs)} photos right, each weighted by the fraction of its lines that are right"
    )


if __name__ == "__main__":
    parts = {"found": measure_on_map, "lost": measure_off_map, "arroio": measure_arroio, "memory": measure_memory}
    parser = create_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--format", choices=DELAY_FRAMES, default="mpegts", help="mpegts itself adds 67 ms")
    parser.add_argument("--minutes", type=float, default=1, help="of found and of lost, in whole laps of 17 s")
    parser.add_argument("--memory-minutes", type=float, default=20)
    parser.add_argument("--photos", type=int, help="the number of arroio's photos to use")
    args = parser.parse_args()
    flight = Flight(args.data / "flights" / "arroio")
    index_path = flight.ensure_index(args.work)
    lap = Lap(Index(index_path), flight)
    for name in args.parts:
        parts[name]()
