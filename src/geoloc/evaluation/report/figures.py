"""The raster figures of the report: matches, vote heat maps and the risk map."""

from dataclasses import dataclass

import cv2
import numpy as np

from geoloc.arrays import Array, Image, Mask, Points
from geoloc.evaluation.prediction.results import Diagnostics, RetrievalVotes
from geoloc.evaluation.scoring.risk import RiskMap
from geoloc.geometry.grid import Grid
from geoloc.geometry.homography import apply, compute_ground_outline, unit_to_pixels

PANEL_SIDE_PX, HEAT_MAP_SIDE_PX, RISK_MAP_SIDE_PX = 420, 900, 1400
MAX_POINTS, MAX_LINES = 400, 25
"""The limits for inliers and for outliers separately. More would hide the imagery."""
PATCH_SCALE = 1.25
"""The side of the map patch, relative to the footprint."""
PATCH_SIDE_RANGE_M = 30, 1500
"""The footprint of a baseline can have any size."""
DEFAULT_PATCH_SIDE_M = 250.0
HEAT_BLUR_PX, MAX_OUTLINES = 4, 3
INLIER_COLOUR, OUTLIER_COLOUR = (60, 255, 120), (255, 60, 60)
OUTLINE_COLOUR, TRUTH_COLOUR = (255, 225, 40), (0, 230, 255)
BAND_COLOURS = (235, 30, 50), (255, 170, 0)


@dataclass(frozen=True)
class Example:
    """A frame that the report shows. Positions are on the plane of `grid`."""

    title: str
    caption: str
    image: Image
    grid: Grid
    truth_m: Points
    diagnostics: Diagnostics


def draw_matches(example: Example) -> Image:
    """Return the frame beside the map at its estimated position or, if it has none, at its true position."""
    placement, (rows, columns) = example.diagnostics.placement, example.image.shape[:2]
    width = max(round(PANEL_SIDE_PX * columns / rows), 1)
    frame = cv2.resize(example.image, (width, PANEL_SIDE_PX), interpolation=cv2.INTER_AREA)
    outline_m = (
        apply(placement.unit_to_plane, compute_ground_outline(placement.unit_to_plane))
        if placement
        else np.zeros((0, 2))
    )
    centre_m, side_m = example.truth_m, DEFAULT_PATCH_SIDE_M
    if len(outline_m):
        centre_m = (outline_m.min(axis=0) + outline_m.max(axis=0)) / 2
        side_m = float(np.clip(PATCH_SCALE * np.ptp(outline_m, axis=0).max(), *PATCH_SIDE_RANGE_M))
    west_m, north_m = (centre_m + np.array([-side_m, side_m]) / 2).tolist()
    grid = Grid(example.grid.plane, side_m / PANEL_SIDE_PX, west_m, north_m, PANEL_SIDE_PX, PANEL_SIDE_PX)
    patch = np.ascontiguousarray(example.diagnostics.read_map(grid)[0])
    _draw_outline(patch, apply(grid.plane_to_pixels, outline_m))
    canvas = np.hstack([frame, patch])
    if placement:
        frame_points_px = apply(unit_to_pixels(width, PANEL_SIDE_PX), placement.in_unit)
        map_points_px = apply(grid.plane_to_pixels, placement.on_plane_m)
        is_visible = ((map_points_px >= 0) & (map_points_px < PANEL_SIDE_PX)).all(axis=1)
        pairs = _round_points(np.stack([frame_points_px, map_points_px + np.array([width, 0])], axis=1))
        for is_selected, colour in ((placement.inliers, INLIER_COLOUR), (~placement.inliers, OUTLIER_COLOUR)):
            for start, end in _sample_rows(pairs[is_selected & is_visible], MAX_LINES):
                cv2.line(canvas, start, end, colour, 1, cv2.LINE_AA)
            for points in (pairs[is_selected, 0], pairs[is_selected & is_visible, 1]):
                for point in _sample_rows(points, MAX_POINTS):
                    cv2.circle(canvas, point, 2, colour, -1, cv2.LINE_AA)
    _draw_cross(canvas[:, width:], apply(grid.plane_to_pixels, example.truth_m))
    return canvas


def draw_heat_map(example: Example, votes: RetrievalVotes) -> Image:
    """Return the whole map, overlaid with the density of `votes` and the outlines of the best candidates."""
    grid = _resize_grid(example.grid, HEAT_MAP_SIDE_PX)
    x, y = apply(grid.plane_to_pixels, votes.positions_m).T + 0.5
    shape = grid.height, grid.width
    heat = np.histogram2d(y, x, shape, [(0, side) for side in shape], weights=votes.weights)[0]
    heat = cv2.GaussianBlur(heat, (0, 0), HEAT_BLUR_PX)
    heat = np.sqrt(heat / max(heat.max(), 1e-9))
    colours = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    opacity = np.clip(0.35 + 1.5 * heat, 0, 1)[..., None]
    canvas = np.ascontiguousarray(example.diagnostics.read_map(grid)[0] * (1 - opacity) + colours * opacity, np.uint8)
    for rank, outline_m in enumerate(votes.outlines_m[:MAX_OUTLINES], 1):
        outline_px = apply(grid.plane_to_pixels, outline_m)
        _draw_outline(canvas, outline_px)
        label_px = outline_px[outline_px[:, 0].argmax()] + 4
        origin = _round_points(label_px.clip(20, (grid.width - 20, grid.height - 20))).tolist()
        for colour, thickness in (((0, 0, 0), 5), (OUTLINE_COLOUR, 2)):
            cv2.putText(canvas, str(rank), origin, cv2.FONT_HERSHEY_SIMPLEX, 0.8, colour, thickness, cv2.LINE_AA)
    _draw_cross(canvas, apply(grid.plane_to_pixels, example.truth_m))
    return canvas


def draw_risk(risk: RiskMap) -> tuple[Image, Mask]:
    """Return the map with its two riskiest bands shaded and the frames marked, and its validity mask."""
    grid = _resize_grid(risk.grid, RISK_MAP_SIDE_PX)
    image, mask = risk.read_map(grid)
    values = cv2.resize(risk.risk, (grid.width, grid.height))
    canvas = image.copy()
    for threshold, colour in reversed(list(zip(risk.bands.risk_from, BAND_COLOURS, strict=False))):
        canvas[values >= threshold] = 0.55 * image[values >= threshold] + 0.45 * np.array(colour)
    points_px = _round_points(apply(grid.plane_to_pixels, risk.frame_positions_m)).tolist()
    for point, is_failure in zip(points_px, risk.is_failure, strict=True):
        if is_failure:
            cv2.circle(canvas, point, 7, (255, 255, 255), -1, cv2.LINE_AA)
        cv2.circle(canvas, point, 5 if is_failure else 2, (0, 0, 0) if is_failure else TRUTH_COLOUR, -1, cv2.LINE_AA)
    return canvas, mask


def _resize_grid(grid: Grid, side_px: int) -> Grid:
    """Return `grid` at the resolution at which its longer side has `side_px` pixels."""
    return grid.at_resolution(grid.resolution_m * max(grid.width, grid.height) / side_px)


def _draw_outline(canvas: Image, outline_px: Points) -> None:
    cv2.polylines(canvas, [_round_points(outline_px)], True, OUTLINE_COLOUR, 2, cv2.LINE_AA)


def _draw_cross(canvas: Image, point_px: Points) -> None:
    for colour, thickness in (((0, 0, 0), 4), (TRUTH_COLOUR, 2)):
        cv2.drawMarker(canvas, _round_points(point_px).tolist(), colour, cv2.MARKER_CROSS, 14, thickness)


def _round_points(points_px: Points) -> Array:
    """Return `points_px` as integers within the range that OpenCV can draw."""
    return np.nan_to_num(points_px).clip(-30_000, 30_000).round().astype(np.int32)


def _sample_rows(array: Array, max_count: int) -> list:
    """Return a reproducible random sample of at most `max_count` rows of `array`."""
    return array[np.random.default_rng(0).permutation(len(array))[:max_count]].tolist()
