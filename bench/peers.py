"""Measure the published matchers XFeat and ALIKED + LightGlue on flight directories.

A peer matches each frame against every window of the map, selects the window with the most inliers, and solves PnP.
It has these advantages: the flight's telemetry, frames rectified north-up to the map's scale, map features that are
computed before the timing starts, and the best inlier threshold in hindsight.

kornia downloads the weights unless they are in torch's hub cache.
"""

import argparse
import csv
import math
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from common import Flight, compute_mean_ms
from kornia.feature import ALIKED

from geoloc.baselines.telemetry import estimate_footprint
from geoloc.evaluation.scoring.flight import FlightScore
from geoloc.frame import Frame, Telemetry
from geoloc.geometry.geodesy import LatLon
from geoloc.geometry.homography import apply, build_similarity, unit_to_pixels
from geoloc.geometry.rectify import Rectifier
from geoloc.inputs.maps.mosaic import open_map
from geoloc.matching.keypoints import Keypoints
from geoloc.matching.lightglue import DETECTOR, LightGlueMatcher
from geoloc.matching.matcher import MaskedImage, Matches
from geoloc.matching.xfeat import XFeatMatcher
from geoloc.stopwatch import Stopwatch

DEFAULT_RESOLUTION_M = 0.5
RESOLUTIONS_M = {"ariel": 0.6, "joplin": 0.6, "midwest": 1.0, "szada": 1.5}
"""The map resolution of each flight for which the default is not used."""
MIN_FRAME_COUNT = 40
WINDOW_PX, STRIDE_PX = 640, 320
WINDOW_KEYPOINTS, FRAME_KEYPOINTS = 1536, 1024
"""Fewer than the adapters' defaults, which would make the peers slower."""
BORDER_PX = 3
"""Keypoints this close to the edge of a rectified frame describe the edge and not the ground."""
OVERSAMPLING = 1.3
"""A frame is reduced to this multiple of its view's size before rectification, which gives the peers more inliers."""
NORTH_UP = Telemetry(heading_deg=0)
HEADING_COUNT = 12
"""The number of headings that are tried for a frame whose telemetry has none."""
INLIER_PX, MIN_INLIERS, RANSAC_ITERATIONS = 5, 6, 5000
SCALE_RANGE, MAX_ROTATION_RAD = (0.6, 1.6), 0.6
"""A similarity beyond these limits contradicts the telemetry, and is rejected."""


class XFeatPeer(XFeatMatcher):
    def __init__(self):
        super().__init__(None, "cpu")
        self._network.top_k = WINDOW_KEYPOINTS

    def describe(self, masked_image):
        # XFeat was trained on the mean of the channels, and the adapter would give it their luma.
        return super().describe(replace(masked_image, image=cv2.transform(masked_image.image, np.full((3, 3), 1 / 3))))


class LightGluePeer(LightGlueMatcher):
    def __init__(self):
        super().__init__(None, "cpu")
        # Without a score threshold, ALIKED also finds keypoints on low-contrast ground.
        self._detector = ALIKED.from_pretrained(DETECTOR, WINDOW_KEYPOINTS, detection_threshold=0).eval()


PEERS = {"xfeat": XFeatPeer, "aliked-lightglue": LightGluePeer}


@dataclass(frozen=True)
class PeerResult:
    file: str
    position: LatLon | None
    inlier_count: int
    ms: float
    """The wall time of the frame, including decoding."""


class WindowedMap:
    """The keypoints that `matcher` finds in each window of the map at `map_path`, resampled to `resolution_m`."""

    def __init__(self, matcher, map_path, resolution_m):
        source = open_map([map_path])
        self._matcher, self._grid = matcher, source.grid.at_resolution(resolution_m)
        image, mask = source.read(self._grid)
        self._windows = {}
        for top, left in product(*map(list_window_offsets, mask.shape)):
            window = np.s_[top : top + WINDOW_PX, left : left + WINDOW_PX]
            if mask[window].any():
                self._windows[left, top] = matcher.describe(MaskedImage(image[window], mask[window]))

    def locate_job(self, job, use_heading=True) -> PeerResult:
        """Return the camera position that the window with the most inliers gives for the photo of `job`."""
        stopwatch, frame = Stopwatch(), job.read_frame()
        if not use_heading:
            frame = replace(frame, telemetry=replace(frame.telemetry, heading_deg=None))
        candidates = [(view, inliers) for view in self._rectify_frame(frame) for inliers in self._match_view(view)]
        if not candidates:
            return PeerResult(job.name, None, 0, stopwatch.elapsed_ms)
        view, inliers = max(candidates, key=lambda candidate: len(candidate[1].in_view))
        ground_m = apply(self._grid.pixels_to_plane, inliers.in_map)
        camera_m = solve_camera_position(frame, apply(view.view_to_unit, inliers.in_view), ground_m)
        return PeerResult(job.name, self._grid.plane.to_wgs84(camera_m), len(ground_m), stopwatch.elapsed_ms)

    def _rectify_frame(self, frame: Frame):
        """Yield the north-up view of `frame` for its heading, or for each of `HEADING_COUNT` if that is unknown."""
        telemetry, resolution_m = frame.telemetry, self._grid.resolution_m
        if not (footprint := estimate_footprint(replace(frame, telemetry=telemetry.fill_from(NORTH_UP)))):
            return
        scale = min(OVERSAMPLING * math.sqrt(footprint.area_m2 / frame.image[..., 0].size) / resolution_m, 1)
        rectifier = Rectifier(cv2.resize(frame.image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
        for rotation_deg in range(0, 360, 360 // HEADING_COUNT) if telemetry.heading_deg is None else [0]:
            yield rectifier.rectify_view(footprint.apply_transform(build_similarity(1, rotation_deg)), resolution_m)

    def _match_view(self, view):
        """Yield the inliers between `view` and each window that has a plausible fit, in the whole map's pixels."""
        detected = self._matcher.describe(MaskedImage(view.image, view.mask))
        interior = cv2.erode(view.mask.astype(np.uint8), np.ones((2 * BORDER_PX + 1,) * 2), borderValue=0)
        inside = Keypoints.from_masked(interior > 0, detected.points_px, detected.descriptors)
        # Both detectors sort their keypoints by score.
        strongest = Keypoints(inside.points_px[:FRAME_KEYPOINTS], inside.descriptors[:FRAME_KEYPOINTS], inside.size_px)
        for offset_px, window in self._windows.items():
            if inliers := select_inliers(self._matcher.match_keypoints(strongest, window)):
                yield replace(inliers, in_map=inliers.in_map + offset_px)


def list_window_offsets(side_px):
    """Return the offsets of the windows along a side of `side_px` pixels. The last ends at the map's edge."""
    last = max(side_px - WINDOW_PX, 0)
    return [*range(0, last, STRIDE_PX), last]


def select_inliers(matches: Matches) -> Matches | None:
    """Return the inliers of a RANSAC similarity, or `None` if they are too few, collinear or implausible."""
    if len(matches.in_view) < MIN_INLIERS:
        return None
    similarity, mask = cv2.estimateAffinePartial2D(
        matches.in_view, matches.in_map, None, cv2.RANSAC, INLIER_PX, RANSAC_ITERATIONS
    )
    if similarity is None:
        return None
    rotation = complex(*similarity[:, 0])
    is_plausible = SCALE_RANGE[0] < abs(rotation) < SCALE_RANGE[1] and abs(np.angle(rotation)) <= MAX_ROTATION_RAD
    in_view, in_map = matches.in_view[mask[:, 0] > 0], matches.in_map[mask[:, 0] > 0]
    if not is_plausible or len(in_map) < MIN_INLIERS or np.linalg.matrix_rank(np.diff(in_map, axis=0)) < 2:
        return None
    return Matches(in_view, in_map)


def solve_camera_position(frame: Frame, points_unit, ground_m):
    """Return the east and north of the camera in whose `frame` the level ground `ground_m` appears at `points_unit`."""
    to_pixels, centroid_m = unit_to_pixels(*frame.image.shape[1::-1]), ground_m.mean(axis=0)
    camera_matrix = to_pixels @ np.linalg.inv(frame.intrinsics.unit_to_rays)
    problem = np.pad(ground_m - centroid_m, ((0, 0), (0, 1))), apply(to_pixels, points_unit), camera_matrix
    _, *initial_pose = cv2.solvePnP(*problem, None, flags=cv2.SOLVEPNP_SQPNP)
    rotation_vector, translation = cv2.solvePnPRefineLM(*problem, None, *initial_pose)
    return centroid_m - (translation[:, 0] @ cv2.Rodrigues(rotation_vector)[0])[:2]


def score_in_hindsight(results, truth):
    """Return the score of all fixes, the lowest inlier count that excludes every wrong one, and the score with it."""
    errors_m = np.array(
        [result.position.compute_distance_m(truth[result.file]) if result.position else math.inf for result in results]
    )
    unfiltered, inlier_counts = FlightScore.from_errors(errors_m), np.array([result.inlier_count for result in results])
    threshold = inlier_counts[unfiltered.is_wrong].max(initial=MIN_INLIERS - 1) + 1
    return unfiltered, threshold, FlightScore.from_errors(np.where(inlier_counts >= threshold, errors_m, math.inf))


def write_results(path, results):
    """Write `results` to `path` as CSV, with the column names of `geoloc locate` and no inlier threshold."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ["file", "status", "lat", "lon", "inliers", "ms"])
        writer.writeheader()
        for result in results:
            cells = {"status": "fix", **vars(result.position)} if result.position else {"status": "no_fix"}
            writer.writerow(cells | {"file": result.file, "inliers": result.inlier_count, "ms": round(result.ms, 1)})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flights", nargs="+", type=Path, help="each has map.tif, frames/, telemetry.csv and truth.csv")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--every", type=int, help=f"the frame step; the default keeps {MIN_FRAME_COUNT} or more frames")
    parser.add_argument("--resolution", type=float, help="of the map, in m/px; the default depends on the flight")
    parser.add_argument("--no-heading", action="store_true", help="withhold the heading from the peers")
    parser.add_argument("--out", type=Path, help="a directory for FLIGHT-PEER.csv")
    args = parser.parse_args()
    for directory, peer in product(args.flights, args.peers):
        name, frame_step = directory.resolve().name, args.every or len(Flight(directory).jobs) // MIN_FRAME_COUNT or 1
        flight = Flight(directory, frame_step)
        resolution_m = args.resolution or RESOLUTIONS_M.get(name, DEFAULT_RESOLUTION_M)
        windowed_map = WindowedMap(PEERS[peer](), directory / "map.tif", resolution_m)
        results = [windowed_map.locate_job(job, not args.no_heading) for job in flight.jobs]
        if args.out:
            write_results(args.out / f"{name}-{peer}.csv", results)
        unfiltered, threshold, filtered = score_in_hindsight(results, flight.truth)
        print(f"{name}, {peer}, --every {frame_step}, {resolution_m:g} m/px: {compute_mean_ms(results):.0f} ms a frame")
        print(f"  every fix: {unfiltered}\n  with at least {threshold} inliers: {filtered}", flush=True)


if __name__ == "__main__":
    main()
