"""Measure precision and radius coverage on frames simulated from another year's imagery, and the effect of a DEM."""

import math
from dataclasses import replace

import cv2
import numpy as np
from common import build_site_mosaic, create_parser, ensure_index

from geoloc import Fix, Frame, Locator, Telemetry
from geoloc.geometry.camera import Camera, Intrinsics, Pose, camera_to_world
from geoloc.geometry.geodesy import LatLon
from geoloc.geometry.homography import apply
from geoloc.geometry.projection import GroundModel, Projection
from geoloc.inputs.maps.mosaic import open_map
from geoloc.synthetic.frames import simulate_frame
from geoloc.synthetic.landscape import Landscape
from geoloc.synthetic.rasters import write_map
from geoloc.training.data.folder import folder_sites

HFOV_DEG, SIZE, WIDTH_M = 70, (400, 300), 100
SITE_PX, COLUMNS, RESOLUTION_M = 256, 7, 0.6
OBLIQUE_FRAMES, OBLIQUE_SIZE = 100, (640, 480)
PIXELS_UNIT = np.stack(np.meshgrid(*[np.linspace(0.02, 0.98, 9)] * 2), axis=-1).reshape(-1, 2)
"""A 9 × 9 grid in row-major order, so that the first third is the farthest from an oblique camera."""


class ChicoMosaic:
    """An index of a mosaic of chico's odd or even sites in 2018, and a simulator of frames from their 2020 imagery."""

    def __init__(self, data_directory, work_directory, parity):
        sites = folder_sites(str(data_directory / "train/naip-california"), RESOLUTION_M)
        self._sites = [site for site in sites if "chico" in site.name][parity == "odd" :: 2][: COLUMNS**2]
        self._dates, self._grid = build_site_mosaic(self._sites, RESOLUTION_M)
        work_directory.mkdir(parents=True, exist_ok=True)
        paths = (work_directory / f"chico-{parity}-{date_index}.tif" for date_index in range(2))
        earlier, later = (write_map(*pair, self._grid) for pair in zip(paths, self._dates, strict=True))
        self._source, self.index_path = open_map([later]), ensure_index(earlier, work_directory / f"chico-{parity}")
        self.plane = self._source.grid.plane

    @property
    def accuracy_m(self):
        """The true `--map-accuracy`: the 95th percentile of the sites' shifts between the two years."""
        greys = self._dates.mean(axis=-1).reshape(2, COLUMNS, SITE_PX, COLUMNS, SITE_PX).transpose(1, 3, 0, 2, 4)
        shifts_px = [cv2.phaseCorrelate(*pair.copy())[0] for pair in greys.reshape(-1, 2, SITE_PX, SITE_PX)]
        return RESOLUTION_M * np.percentile(np.linalg.norm(shifts_px, axis=1), 95)

    def simulate_nadir_frames(self, per_site):
        """Yield `per_site` (frame, pose) pairs for each site.

        The telemetry has the true heading, a height error of up to 20 %, and a nadir pitch despite a tilt of up to 10°.
        """
        rng, nominal_m = np.random.default_rng(0), WIDTH_M / 2 / math.tan(math.radians(HFOV_DEG / 2))
        for site in np.repeat(range(len(self._sites)), per_site):
            centre_px = (np.array(divmod(site, COLUMNS))[::-1] + 0.5) * SITE_PX + rng.uniform(-8, 8, 2)
            heading_deg, tilt_azimuth_deg = rng.uniform(0, 360, 2)
            rotation = camera_to_world(tilt_azimuth_deg, rng.uniform(-90, -80), heading_deg - tilt_azimuth_deg)
            height_m = nominal_m * rng.uniform(0.8, 1.2)
            nadir_point_m = apply(self._grid.pixels_to_plane, centre_px) + height_m * rotation[:2, 2] / rotation[2, 2]
            yield self._simulate_frame(
                Pose(*nadir_point_m, height_m, rotation), SIZE, Telemetry(nominal_m, heading_deg, -90, 0, HFOV_DEG)
            )

    def simulate_oblique_frames(self):
        """Yield (frame, pose) pairs from 60° to 20° below the horizon, with exact telemetry."""
        rng = np.random.default_rng(0)
        for _ in range(OBLIQUE_FRAMES):
            telemetry = Telemetry(rng.uniform(50, 80), rng.uniform(0, 360), rng.uniform(-60, -20), 0, HFOV_DEG)
            pose = Pose(
                *rng.uniform(-300, 300, 2),
                telemetry.height_m,
                camera_to_world(telemetry.heading_deg, telemetry.pitch_deg),
            )
            yield self._simulate_frame(pose, OBLIQUE_SIZE, telemetry)

    def _simulate_frame(self, pose, size, telemetry):
        image, _ = simulate_frame(self._source.read, self.plane, pose, HFOV_DEG, size, RESOLUTION_M / 2)
        return Frame(image, telemetry), pose


def set_map_accuracy(locator: Locator, accuracy_m):
    """Return `locator`, modified as if its index had been built with `--map-accuracy` set to `accuracy_m`."""
    locator.index.manifest = replace(locator.index.manifest, map_accuracy_m=accuracy_m)
    return locator


def compute_pixel_errors(fix: Fix, pose: Pose, plane, terrain):
    """Yield the ground error and the radius of each of `PIXELS_UNIT`, or NaN for sky."""
    altitude_m = pose.height_m + (terrain(pose.position_m[None])[0] if terrain else 0)
    intrinsics = Intrinsics.from_hfov(HFOV_DEG, fix.pixels.width / fix.pixels.height)
    camera = Camera(intrinsics, replace(pose, height_m=altitude_m))
    truth_m = Projection(camera, GroundModel(plane, terrain, 0, None)).to_ground(PIXELS_UNIT)
    for pixel, true_m in zip(fix.pixels.from_unit(PIXELS_UNIT), truth_m, strict=True):
        if np.isnan(true_m).any() or not (point := fix.ground_at(*pixel)):
            yield math.nan, math.nan
        else:
            yield LatLon(point.lat, point.lon).compute_distance_m(plane.to_wgs84(true_m)), point.radius95_m


def format_coverage(pairs):
    """Return a summary of the (error, radius) `pairs`: both medians, and the radius coverage."""
    errors_m, radii_m = np.reshape(pairs, (-1, 2)).T
    return (
        f"median error {np.nanmedian(errors_m):.2f} m, in the radius "
        f"{np.sum(errors_m <= radii_m) / np.isfinite(errors_m).sum():.1%} (median {np.nanmedian(radii_m):.1f} m)"
    )


def measure_precision(title, locator: Locator, frames, plane, terrain=None):
    """Locate `frames`, which are (frame, true pose) pairs, and print the camera's and the pixels' errors."""
    cameras, pixels, accuracy_m = [], [], locator.index.manifest.map_accuracy_m
    for frame, pose in frames:
        if isinstance(fix := locator.locate(frame), Fix):
            pixels.append(list(compute_pixel_errors(fix, pose, plane, terrain)))
            if fix.lat is not None:
                cameras.append((fix.position.compute_distance_m(plane.to_wgs84(pose.position_m)), fix.radius95_m))
    all_errors_m = [error_m for error_m, _ in cameras] + [math.inf] * (len(frames) - len(cameras))
    print(
        f"{title}, map accuracy {accuracy_m:.1f} m: {len(cameras)} of {len(frames)} cameras\n"
        f"  camera: {format_coverage(cameras)}; with misses counted, {np.median(all_errors_m):.2f} m\n"
        f"  ground_at: {format_coverage(pixels)}\n"
        f"  ground_at, top third: {format_coverage(np.array(pixels)[:, : len(PIXELS_UNIT) // 3])}",
        flush=True,
    )


def measure_hills(work_directory):
    """Measure precision over generated hills, with and without a terrain model."""
    landscape, rng, frames = Landscape(1), np.random.default_rng(0), []
    map_path, terrain = (
        landscape.write_map(work_directory / "hills.tif", landscape.grid(1200, 1200, 0.5)),
        landscape.terrain(100),
    )
    dem = landscape.write_dem(work_directory / "hills-dem.tif", landscape.grid(1300, 1300, 10), relief_m=100)
    for _ in range(40):
        pose = Pose(*rng.uniform(-480, 480, 2), 120, camera_to_world(rng.uniform(0, 360), rng.normal(-90, 2)))
        image, _ = simulate_frame(landscape.reader("autumn"), landscape.plane, pose, HFOV_DEG, SIZE, 0.4, terrain)
        frames.append((Frame(image, Telemetry(120, pose.heading_deg, -90, 0, HFOV_DEG)), pose))
    for name, settings in (("without", {}), ("with", {"dem": dem})):
        locator = Locator.open(ensure_index(map_path, work_directory / f"hills-{name}", **settings))
        for accuracy_m in (locator.index.manifest.map_accuracy_m, 0):
            title = f"generated hills, {name} a terrain model"
            measure_precision(title, set_map_accuracy(locator, accuracy_m), frames, landscape.plane, terrain)


if __name__ == "__main__":
    parts = ["downward", "oblique", "hills"]
    parser = create_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sites", choices=["odd", "even"], default="odd", help="calibrate on even, measure on odd")
    parser.add_argument("--per-site", type=int, default=4)
    parser.add_argument("--matchers", nargs="+", default=["loftr-aerial"], help="such as lightglue")
    args = parser.parse_args()
    chico = ChicoMosaic(args.data, args.work, args.sites)
    for part, frames in {
        "downward": chico.simulate_nadir_frames(args.per_site),
        "oblique": chico.simulate_oblique_frames(),
    }.items():
        frames = list(frames) if part in args.parts else []
        for name in args.matchers if frames else ():
            locator = set_map_accuracy(Locator.open(chico.index_path, matcher=name, device="cpu"), chico.accuracy_m)
            measure_precision(f"chico, {part}, {name}", locator, frames, chico.plane)
    if "hills" in args.parts:
        measure_hills(args.work)
