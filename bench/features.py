"""Time every feature through its command, on a small and a large input. It needs an idle machine.

Each time is also given as a ratio to a reference in the same run: merely decoding the input or, for an output, the same
command without it. The large photos are enlargements with added noise, and the videos are generated.
"""

import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import rasterio
from common import GEOLOC, Flight, create_parser, ensure_index, time_command
from laps import CAMERA_OPTIONS, Lap, encode_video

from geoloc.index.reading import Index

PHOTO_COUNT, LARGE_WIDTH_PX, NOISE_SIGMA = 24, 5200, 4
"""At this width a photo has 20 MP, and the noise gives it the file size of an original."""
VIDEOS = {"720p": ((1280, 720), 10_000_000), "4K": ((3840, 2160), 100_000_000)}
"""The size and the bit rate of each video."""
OUTPUTS = [
    *(("--out", name) for name in ("a.geojson", "a.kml", "a.gpx", "geo.txt")),
    ("--report", "a.html"),
    ("--geotag", "geotag"),
    ("--gcp", "gcp_list.txt"),
    ("--georeference", "georeference"),
    ("--mosaic", "a.tif"),
]
DECODE_MAP = "import sys, rasterio; rasterio.open(sys.argv[1]).read()"
DECODE_PHOTOS = "import sys, cv2\nfor path in sys.argv[1:]: cv2.imread(path)"
DECODE_VIDEO = """import sys, av
container = av.open(sys.argv[1])
container.streams.video[0].thread_type = "AUTO"
for frame in container.decode(video=0): pass"""


def time_python(code, *arguments):
    return time_command(sys.executable, "-c", code, *arguments)[0]


def report_command(label, reference_s, *command):
    """Run `command`, print its time and memory, and return the time in seconds."""
    seconds, megabytes = time_command(*command)
    print(f"{label}: {seconds:.1f} s, {megabytes:.0f} MB, {seconds / reference_s:.2f}× the reference", flush=True)
    return seconds


@dataclass
class FeatureBenchmark:
    data: Path
    work: Path

    @cached_property
    def survey(self):
        return Flight(self.data / "flights/seneca")

    @cached_property
    def survey_options(self):
        """The survey's telemetry and its index, which has a level terrain model because `--gcp` needs one."""
        map_path, dem_path = self.survey.directory / "map.tif", self.work / "level.tif"
        with rasterio.open(map_path) as source:
            transform = source.transform * rasterio.Affine.scale(source.width / 16, source.height / 16)
            with rasterio.open(dem_path, "w", "GTiff", 16, 16, 1, source.crs, transform, "float32") as dem:
                dem.write(np.full((1, 16, 16), 100, np.float32))
        index_path = ensure_index(map_path, self.work / "seneca-level", dem=dem_path, dem_unit="m")
        return "--telemetry", self.survey.directory / "telemetry.csv", "--index", index_path

    @cached_property
    def photos(self):
        """The paths of the survey's first photos, by size."""
        small, directory = [job.photo for job in self.survey.jobs[:PHOTO_COUNT]], self.work / "20mp"
        directory.mkdir(exist_ok=True)
        rng = np.random.default_rng(0)
        for path in small:
            if not (directory / path.name).exists():
                scale = LARGE_WIDTH_PX / (image := cv2.imread(str(path))).shape[1]
                image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
                noise = NOISE_SIGMA * rng.standard_normal((*image.shape[:2], 1), np.float32)
                cv2.imwrite(str(directory / path.name), (image + noise).clip(0, 255).astype(np.uint8))
        return {"0.7 MP": small, "20 MP": [directory / path.name for path in small]}

    def time_builds(self):
        for path in (self.survey.directory / "map.tif", self.data / "areas/landquart.tif"):
            command = GEOLOC, "index", "build", path, "--out", self.work / "timed-index"
            report_command(f"index of {path.name}", time_python(DECODE_MAP, path), *command)

    def time_photos(self):
        for size, paths in self.photos.items():
            for count in (1, PHOTO_COUNT):
                command = GEOLOC, "locate", *paths[:count], *self.survey_options
                report_command(f"{count} × {size}", time_python(DECODE_PHOTOS, *paths[:count]), *command)

    def time_outputs(self):
        for size, paths in self.photos.items():
            command = GEOLOC, "locate", *paths, *self.survey_options, "--overwrite"
            reference_s = time_command(*command)[0]
            for option, name in OUTPUTS:
                report_command(f"{option} {name}, {size}", reference_s, *command, option, self.work / size / name)

    def time_videos(self):
        flight = Flight(self.data / "flights/arroio")
        index_path = flight.ensure_index(self.work)
        lap = Lap(Index(index_path), flight)
        for name, (size, bit_rate) in VIDEOS.items():
            path = encode_video(self.work / f"lap-{name}.mp4", lap.render_frames(size), size, bit_rate)
            command = GEOLOC, "track", path, "--index", index_path, *CAMERA_OPTIONS
            report_command(f"{name} video", time_python(DECODE_VIDEO, path), *command)

    def time_evaluation(self):
        reference_s = time_python("import hydra, matplotlib.pyplot, pandas, geoloc.locator")
        script_path, output = Path(__file__).parents[1] / "evaluate.py", f"hydra.run.dir={self.work / 'evaluation'}"
        for overrides in (["altitude=all", "frames=2"], ["altitude=all"]):
            report_command(" ".join(overrides), reference_s, sys.executable, script_path, *overrides, output)


PARTS = {
    "build": FeatureBenchmark.time_builds,
    "photos": FeatureBenchmark.time_photos,
    "outputs": FeatureBenchmark.time_outputs,
    "video": FeatureBenchmark.time_videos,
    "evaluate": FeatureBenchmark.time_evaluation,
}

if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    benchmark = FeatureBenchmark(args.data, args.work)
    for part in args.parts:
        PARTS[part](benchmark)
