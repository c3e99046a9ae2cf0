"""Selects the adjustment's tie points that can serve as control, and refines their observations."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from geoloc.arrays import Array, Points
from geoloc.geometry.homography import apply, compute_jacobian, unit_to_pixels
from geoloc.inputs.photos.reading import read_photo
from geoloc.results import Fix

MIN_PHOTO_COUNT, MAX_PHOTO_COUNT = 3, 6
MAX_REPROJECTION_ERROR = 0.003
"""In image widths, like the two radii below. It is 1.5 times the accuracy of a tie point's observations."""
MAX_TERRAIN_GAP = 0.01
"""In flying heights. A point farther from the terrain model may be on a roof or a tree."""
TEMPLATE_RADIUS, SEARCH_RADIUS = 0.025, 2 * MAX_REPROJECTION_ERROR
MAX_CENTRE_OFFSET = 0.45
"""In the unit square. Nearer the photo's edge, the template does not fit."""
MIN_SAMPLING_WIDTH_PX = 1600
"""A narrower photo is upsampled to this width, so that the correlation peak has sub-pixel accuracy."""
MIN_CORRELATION = 0.7


@dataclass(frozen=True, slots=True)
class SurveyPhoto:
    """An adjusted photo. `name` is its name in the survey files."""

    fix: Fix
    path: Path
    name: str


@dataclass(frozen=True, slots=True)
class Observation:
    """The position of a tie point in the unit square of `photo`."""

    photo: SurveyPhoto
    point_unit: Points


@dataclass(frozen=True, slots=True)
class TiePoint:
    """A feature at `position_m`, east and north, and its observations, the nearest to its photo's centre first."""

    position_m: Points
    observations: Sequence[Observation]


def collect_tie_points(photos: Iterable[SurveyPhoto]) -> list[TiePoint]:
    """Return the tie points on the terrain that at least `MIN_PHOTO_COUNT` of `photos` observe accurately."""
    tracks: dict[tuple[float, ...], dict[str, Observation]] = defaultdict(dict)
    for photo in photos:
        for position_m, point_unit in zip(*_select_observations(photo.fix), strict=True):
            tracks[tuple(position_m)][photo.name] = Observation(photo, point_unit)
    return [
        TiePoint(np.array(position_m[:2]), sorted(track.values(), key=_compute_centre_offset)[:MAX_PHOTO_COUNT])
        for position_m, track in tracks.items()
        if len(track) >= MIN_PHOTO_COUNT
    ]


def refine_tie_point(point: TiePoint) -> TiePoint | None:
    """Return `point` with its observations aligned to the first at full resolution, or `None` if too few align."""
    reference, *others = point.observations
    fix = reference.photo.fix
    width_m = float(np.linalg.norm(compute_jacobian(fix.unit_to_plane, reference.point_unit)[:, 0]))
    width_px = max(fix.pixels.width, MIN_SAMPLING_WIDTH_PX)
    template_px, search_px = round(TEMPLATE_RADIUS * width_px), round(SEARCH_RADIUS * width_px)
    steps_m = np.arange(-template_px - search_px, template_px + search_px + 1) * width_m / width_px
    grid_m = point.position_m + np.dstack(np.meshgrid(steps_m, steps_m))
    template = _sample_patch(reference, grid_m[search_px:-search_px, search_px:-search_px])[0]
    aligned = [reference]
    for observation in others:
        patch, patch_unit = _sample_patch(observation, grid_m)
        _, correlation, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(patch, template, cv2.TM_CCOEFF_NORMED))
        if correlation >= MIN_CORRELATION and 0 < min(x, y) <= max(x, y) < 2 * search_px:
            aligned.append(Observation(observation.photo, patch_unit[y + template_px, x + template_px].copy()))
    if len(aligned) < MIN_PHOTO_COUNT:
        return None
    ground_m = [observation.photo.fix.projection.to_ground(observation.point_unit[None]) for observation in aligned]
    return TiePoint(np.concatenate(ground_m).mean(axis=0)[:2], aligned)


def _select_observations(fix: Fix) -> tuple[Array, Points]:
    """Return the 3-D and the unit-square positions of those tie points of `fix` that pass the thresholds."""
    assert fix.ties and fix.projection.terrain, "control points need an adjusted fix and a terrain model"
    positions_m, points_unit = fix.ties.positions_m, fix.ties.in_unit
    residuals = (fix.camera.project_points(positions_m) - points_unit) / (1, fix.camera.intrinsics.aspect)
    terrain_m = fix.projection.terrain(positions_m[:, :2])
    is_accurate = np.linalg.norm(residuals, axis=1) <= MAX_REPROJECTION_ERROR
    is_on_terrain = abs(positions_m[:, 2] - terrain_m) <= MAX_TERRAIN_GAP * (fix.camera.pose.height_m - terrain_m)
    is_selected = is_accurate & is_on_terrain & (abs(points_unit - 0.5).max(axis=1) <= MAX_CENTRE_OFFSET)
    return positions_m[is_selected], points_unit[is_selected]


def _compute_centre_offset(observation: Observation) -> float:
    return float(abs(observation.point_unit - 0.5).max())


def _sample_patch(observation: Observation, grid_m: Array) -> tuple[Array, Array]:
    """Return the photo's luminance on the square ground grid `grid_m`, and each sample's unit-square position.

    The samples are translated so that the middle one is at `observation`.
    """
    fix, path, middle = observation.photo.fix, observation.photo.path, len(grid_m) // 2
    patch_unit = fix.projection.to_unit(grid_m.reshape(-1, 2)).reshape(grid_m.shape)
    patch_unit += observation.point_unit - patch_unit[middle, middle]
    image = read_photo(path, min_side_px=None, lens=fix.pixels.lens).image
    lookup = apply(unit_to_pixels(*image.shape[1::-1]), patch_unit).astype(np.float32)
    patch = cv2.remap(image, lookup, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    return cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY), patch_unit
