"""Sites from a flight: each confident fix aligns a frame with the map to form a pair. No ground truth is read."""

import logging
import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from geoloc.arrays import Image, Points
from geoloc.errors import GeolocError
from geoloc.frame import Frame
from geoloc.geometry.grid import Grid
from geoloc.geometry.homography import UNIT_CORNERS, apply, build_similarity, build_translation, unit_to_pixels
from geoloc.geometry.rectify import Footprint, Rectifier
from geoloc.index.build import build_index
from geoloc.index.reading import Index
from geoloc.inputs.flight_directory import FlightDirectory, open_flight_directory
from geoloc.inputs.photos.reading import read_photo
from geoloc.locator import Locator
from geoloc.results import Fix
from geoloc.training.data.folder import require_directory
from geoloc.training.data.site import Site

log = logging.getLogger(__name__)

FRAME_AREA_PX = 250**2
"""The area of a rectified frame, unless the map is coarser. It is about the largest that the search uses."""
MIN_SIDE_PX = 48
MIN_STEP_FRACTION = 0.1
"""A frame within this fraction of its side of an earlier one is redundant, as when the drone hovers."""
TRIM_PX = 2
"""A rectangle loses this many pixels on each side at a time, until the frame shows all of it."""


@dataclass(frozen=True)
class FramePair:
    """A rectangle of ground, as the map and as one frame show it."""

    name: str
    dates: list[Image]
    resolution_m: float
    outline_m: Points
    is_independent: bool = True


def extract_flight_sites(
    root: str,
    min_confidence: float,
    validation_share: float,
    encoder: str | None = None,
    index: str | None = None,
    crs: str | None = None,
) -> list[Site]:
    """Return sites named `train_FRAME` or, at one end of the flight, `validation_FRAME`. The sets do not overlap."""
    if not (0 <= min_confidence <= 1 and 0 < validation_share < 1):
        raise GeolocError("data.min_confidence and data.validation_share are fractions; give each between 0 and 1")
    flight = open_flight_directory(require_directory(root))
    with TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        if index is None:
            log.info("Indexing %s", flight.map_path)
            build_index(
                flight.map_path, Path(temporary_directory, "index"), encoder=encoder, dem=flight.dem_path, crs=crs
            )
        pairs = _collect_pairs(flight, Locator.open(str(index or Path(temporary_directory, "index"))), min_confidence)
    parts = _split_pairs(pairs, validation_share) if pairs else {"train": []}
    if not parts["train"]:
        raise GeolocError(
            f"{root} has too few confident fixes on separate ground ({len(pairs)} of {len(flight.photos)} frames) "
            "to train on some and validate on others; give a longer flight, or its telemetry.csv"
        )
    return [
        Site(f"{part}_{pair.name}", pair.resolution_m, partial(list, pair.dates), pair.is_independent)
        for part, part_pairs in parts.items()
        for pair in part_pairs
    ]


def _collect_pairs(flight: FlightDirectory, locator: Locator, min_confidence: float) -> list[FramePair]:
    """Locate the frames of `flight` together, and return a pair for each distinct fix with `min_confidence`."""
    frames: dict[Path, Frame] = {}
    for path, telemetry in flight.photos.items():
        try:
            frames[path] = read_photo(path, telemetry)
        except GeolocError as error:
            log.warning(error)
    results = zip(frames, locator.locate_photos(frames.values(), progress=True), strict=True)
    fixes = {path: fix for path, fix in results if isinstance(fix, Fix) and (fix.confidence or 0) >= min_confidence}
    pairs: list[FramePair] = []
    centres_m = np.zeros((0, 2))
    for path, fix in fixes.items():
        footprint = Footprint(fix.unit_to_plane, np.zeros(2))
        centre_m = footprint.outline_m.mean(axis=0)
        is_new = (np.linalg.norm(centres_m - centre_m, axis=1) > MIN_STEP_FRACTION * math.sqrt(footprint.area_m2)).all()
        if is_new and (pair := cut_frame_pair(f"{len(pairs)}_{path.stem}", frames[path].image, fix, locator.index)):
            pairs.append(pair)
            centres_m = np.vstack([centres_m, centre_m])
    tied_count = sum(fix.source == "ties" for fix in fixes.values())
    message = "%d of %d frames have a confident fix (%d from ties alone), and %d of those give a pair"
    log.info(message, len(fixes), len(flight.photos), tied_count, len(pairs))
    return pairs


def cut_frame_pair(name: str, image: Image, fix: Fix, index: Index) -> FramePair | None:
    """Return the largest upright rectangle in `image` with its map crop, or None if it is too small or off the map."""
    footprint = Footprint(fix.unit_to_plane, np.zeros(2))
    resolution_m = max(math.sqrt(footprint.area_m2 / FRAME_AREA_PX), index.grid.resolution_m)
    east, north = np.diff(apply(footprint.unit_to_plane, UNIT_CORNERS[[3, 2]]), axis=0)[0]
    upright = footprint.apply_transform(build_similarity(1, -math.degrees(math.atan2(north, east))))
    view = Rectifier(image).rectify_view(upright, resolution_m)
    corners_px, is_before_centre = view.outline_px, view.outline_px < view.outline_px.mean(axis=0)
    left, top = np.ceil(np.where(is_before_centre, corners_px, 0).max(axis=0)).astype(int)
    right, bottom = np.where(is_before_centre, np.inf, corners_px).min(axis=0).astype(int)
    view_to_plane = footprint.unit_to_plane @ view.view_to_unit
    while min(right - left, bottom - top) >= MIN_SIDE_PX:
        size_px = np.array([right - left, bottom - top])
        crop_to_plane = view_to_plane @ build_translation(left, top)
        points_m = apply(crop_to_plane, np.indices(size_px.tolist()).T.reshape(-1, 2))
        # Unlike the homography, the projection has the lens distortion and the relief.
        points_unit = fix.projection.to_unit(points_m).reshape(*size_px[::-1], 2)
        if (np.abs(points_unit - 0.5) <= 0.5).all():
            break
        left, top, right, bottom = left + TRIM_PX, top + TRIM_PX, right - TRIM_PX, bottom - TRIM_PX
    else:
        return None
    outline_m = apply(crop_to_plane, UNIT_CORNERS * size_px - 0.5)
    width, height = (np.ptp(outline_m, axis=0) // resolution_m + 2).astype(int).tolist()
    grid = Grid(index.grid.plane, resolution_m, outline_m[:, 0].min(), outline_m[:, 1].max(), width, height)
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    ground, valid = (
        cv2.warpPerspective(layer.view(np.uint8), grid.plane_to_pixels @ crop_to_plane, size_px.tolist(), flags=flags)
        for layer in index.read(grid)
    )
    if not valid[1:-1, 1:-1].all():
        return None
    return FramePair(name, [ground, _resample_image(image, points_unit)], resolution_m, outline_m)


def _resample_image(image: Image, points_unit: Points) -> Image:
    """Return `image` at the (rows, columns, 2) `points_unit`, downscaled to their spacing to avoid aliasing."""
    spacing_px = np.median(np.abs(np.diff(points_unit[..., 0], axis=1))) * image.shape[1]
    if spacing_px > 1:
        size_px = [round(side / spacing_px) for side in image.shape[1::-1]]
        image = cv2.resize(image, size_px, interpolation=cv2.INTER_AREA)
    points_px = apply(unit_to_pixels(image.shape[1], image.shape[0]), points_unit).astype(np.float32)
    return cv2.remap(image, points_px, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _split_pairs(pairs: list[FramePair], validation_share: float) -> dict[str, list[FramePair]]:
    """Hold out `validation_share` of `pairs` at one end of the longer axis, and drop those that overlap them."""
    centres_m = np.array([pair.outline_m.mean(axis=0) for pair in pairs])
    positions_m = centres_m[:, np.ptp(centres_m, axis=0).argmax()]
    held_out = [pairs[index] for index in np.argsort(positions_m)[: math.ceil(validation_share * len(pairs))]]
    validation: list[FramePair] = []
    for pair in held_out:
        overlaps = any(other.is_independent and _is_overlapping(pair, other) for other in validation)
        validation.append(replace(pair, is_independent=not overlaps))
    disjoint = [pair for pair in pairs if not any(_is_overlapping(pair, other) for other in validation)]
    return {"train": disjoint, "validation": validation}


def _is_overlapping(first: FramePair, second: FramePair) -> bool:
    outlines_m = ((pair.outline_m - first.outline_m[0]).astype(np.float32) for pair in (first, second))
    return first is second or cv2.intersectConvexConvex(*outlines_m)[0] > 0
