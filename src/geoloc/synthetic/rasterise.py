"""Rasterisation of one window of a landscape in one season. The constants were tuned visually."""

import math
import zlib
from collections.abc import Iterable

import cv2
import numpy as np

from geoloc.arrays import Array, Image, Points
from geoloc.geometry.grid import Grid
from geoloc.synthetic.layout import list_blocks_in_bounds
from geoloc.synthetic.noise import make_rng
from geoloc.synthetic.seasons import Season
from geoloc.synthetic.shapes import Box, Parcel, Patch, rotate_left
from geoloc.synthetic.texture import MAX_DISPLACEMENT_M, Layers, composite_layers

SUBPIXEL_BITS = 6
MAX_SHADOW_M = 35
EVERGREEN_COLORS = ((40, 62, 48), (58, 82, 56))
SNOW_COLOR = np.array([226, 229, 235])
# The strength of the grain on each surface, from 0 to 255.
ROUGHNESS = {"crop": 60, "meadow": 80, "garden": 85, "wood": 150, "verge": 130, "bank": 150, "tuft": 130, "dirt": 130}
PAVED_ROUGHNESS = 20


def render_window(grid: Grid, seed: int, season: Season) -> Image:
    """Return the RGB image of `grid` for the landscape `seed` in `season`."""
    margin_px = math.ceil(MAX_DISPLACEMENT_M / grid.resolution_m)
    padded = grid.window(-margin_px, -margin_px, grid.width + 2 * margin_px, grid.height + 2 * margin_px)
    return _Rasteriser(padded, seed, season).render_image()[margin_px:-margin_px, margin_px:-margin_px]


class _Rasteriser:
    """A rasteriser of the blocks that overlap one grid."""

    def __init__(self, grid: Grid, seed: int, season: Season) -> None:
        self.grid, self.seed, self.season = grid, seed, season
        self.low_m = np.array([grid.west_m, grid.north_m - grid.height * grid.resolution_m])
        self.high_m = np.array([grid.west_m + grid.width * grid.resolution_m, grid.north_m])
        self.first_pixel_m = grid.pixels_to_plane[:2, 2]
        azimuth = math.radians(season.sun_azimuth_deg)
        self.sunward = np.array([math.sin(azimuth), math.cos(azimuth)])
        self.shadow_per_m = -self.sunward / math.tan(math.radians(season.sun_elevation_deg))

    def render_image(self) -> Image:
        blocks = list_blocks_in_bounds(self.seed, self.low_m, self.high_m)
        shape = self.grid.height, self.grid.width
        layers = Layers(*np.zeros((3, *shape, 4), np.uint8), *np.zeros((2, *shape), np.uint8))
        layers.ground[:] = (*self.season.surfaces["verge"], ROUGHNESS["verge"])
        for parcel in self._select_visible(parcel for block in blocks for parcel in block.parcels):
            self._draw_parcel(layers.ground, parcel)
        order = list(self.season.surfaces)
        patches = self._select_visible(patch for block in blocks for patch in block.patches)
        for patch in sorted(patches, key=lambda patch: order.index(patch.surface)):
            self._draw_patch(layers.ground, patch)
        for box in self._select_visible((box for block in blocks for box in block.boxes), MAX_SHADOW_M):
            self._draw_box(layers.roofs, layers.building_shadows, box)
        trees = np.concatenate([stand for block in blocks for stand in block.trees])
        self._draw_trees(layers.crowns, layers.tree_shadows, trees)
        return composite_layers(layers, self.grid, self.seed, self.season)

    def _draw_parcel(self, ground: Array, parcel: Parcel) -> None:
        outline = self._to_fixed_point(parcel.outline)
        left, top = np.maximum(outline.min(axis=0) >> SUBPIXEL_BITS, 0)
        right, bottom = np.maximum((outline.max(axis=0) >> SUBPIXEL_BITS) + 2, 0)
        region = ground[top:bottom, left:right]
        if not region.size:
            return
        # The crop rows are one oversampled profile across the parcel, extruded along it.
        height, width = region.shape[:2]
        across, step_m = rotate_left(parcel.direction), self.grid.resolution_m
        half_length = 4 * (width + height)
        start_m = (self.first_pixel_m + step_m * np.array([left, -top]) - parcel.outline[0]) @ across
        start, remainder = divmod(start_m / (step_m / 4), 1)  # Whole samples, so that all windows take the same ones.
        profile = self._compute_row_profile(
            parcel, ((start + np.arange(-half_length, half_length)) * (step_m / 4)).astype(np.float32)
        )
        pixels_to_profile = np.array([[4 * across[0], -4 * across[1], half_length + remainder], [0, 0, 0]])
        rows = cv2.warpAffine(
            profile[None], pixels_to_profile, (width, height), flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        )
        inside = np.zeros((height, width), np.uint8)
        cv2.fillPoly(inside, [outline - (np.array([left, top], np.int32) << SUBPIXEL_BITS)], 1, shift=SUBPIXEL_BITS)
        cv2.copyTo(rows, inside, region)
        margin = (*self.season.surfaces["verge"], ROUGHNESS["verge"])
        cv2.polylines(ground, [outline], True, margin, max(1, round(0.9 / step_m)), cv2.LINE_AA, SUBPIXEL_BITS)

    def _compute_row_profile(self, parcel: Parcel, across_m: Array) -> Array:
        """Return the colour and roughness of `parcel` at the lateral distances `across_m`."""
        fixed_rng, seasonal_rng = (make_rng(parcel.seed, stream) for stream in ("rows", self.season.name))
        colors = self.season.covers[parcel.cover]
        color = colors[seasonal_rng.integers(len(colors))] * (
            seasonal_rng.normal(1, 0.03) + seasonal_rng.normal(0, 0.007, 3)
        )
        periods_m = np.array([fixed_rng.uniform(0.7, 1.6), fixed_rng.uniform(2.5, 5), *seasonal_rng.uniform(2, 30, 5)])
        strengths = np.array([0.12, 0.05, *[0.018] * 5]) * seasonal_rng.random(7)
        strengths *= np.exp(-((2.2 * self.grid.resolution_m / periods_m) ** 4))  # Rows too fine to show would alias.
        light = np.sin(across_m[:, None] * (math.tau / periods_m).astype(np.float32)) @ strengths
        if parcel.cover == "crop":
            spacing_m, blur_m = fixed_rng.uniform(12, 24), math.hypot(0.22, 0.6 * self.grid.resolution_m)
            from_wheels_m = np.abs(across_m % spacing_m - spacing_m / 2) - 0.9
            light += seasonal_rng.uniform(-0.06, 0.03) / blur_m * np.exp(-((from_wheels_m / blur_m) ** 2))
        else:
            light *= 0.3
        profile = np.column_stack([np.outer(1 + light, color), np.full(len(light), ROUGHNESS[parcel.cover])])
        return profile.clip(0, 255).astype(np.uint8)

    def _draw_patch(self, ground: Array, patch: Patch) -> None:
        color = self.season.surfaces[patch.surface]
        if patch.surface in ("paint", "tuft"):  # OpenCV draws nothing thinner than a pixel, so fade these instead.
            below = self.season.surfaces["road" if patch.surface == "paint" else "dirt"]
            color = tuple(below + np.subtract(color, below) * min(1.0, 0.15 / self.grid.resolution_m))
        self._fill_polygon(ground, patch.outline, (*color, ROUGHNESS.get(patch.surface, PAVED_ROUGHNESS)))

    def _draw_box(self, roofs: Array, shadow_mask: Array, box: Box) -> None:
        if zlib.crc32(f"{box.outline[0, 0]:.2f} {self.season.name}".encode()) / 2**32 > box.presence_probability:
            return
        swept = np.concatenate([box.outline, box.outline + box.height_m * self.shadow_per_m])
        cv2.fillConvexPoly(shadow_mask, cv2.convexHull(self._to_fixed_point(swept)), 255, cv2.LINE_AA, SUBPIXEL_BITS)
        color = box.color + (SNOW_COLOR - box.color) * self.season.snow_fraction
        first, second, third, fourth = box.outline
        shading = 0.24 * box.ridged * (second - third) @ self.sunward / math.dist(second, third)
        self._fill_polygon(roofs, box.outline, (*color * (0.95 - shading), 255))
        if box.ridged:
            slope = np.array([first, second, (second + third) / 2, (first + fourth) / 2])
            self._fill_polygon(roofs, slope, (*color * (0.95 + shading), 255))

    def _draw_trees(self, crowns: Array, shadow_mask: Array, trees: Array) -> None:
        near = (trees[:, :2] > self.low_m - MAX_SHADOW_M) & (trees[:, :2] < self.high_m + MAX_SHADOW_M)
        trees = trees[near.all(axis=1)]
        trees = trees[np.argsort(trees[:, 2], kind="stable")]  # Taller trees are drawn over shorter ones.
        center, radius_m, evergreen, tone = trees[:, :2], trees[:, 2:3], trees[:, 3:4] > 0, trees[:, 4:5]
        dark, light = (
            np.where(evergreen, *pair) for pair in zip(EVERGREEN_COLORS, self.season.leaf_colors, strict=True)
        )
        color, cover = dark + (light - dark) * tone, np.where(evergreen, 1, self.season.leaf_opacity)
        radius_px = radius_m[:, 0] * (2**SUBPIXEL_BITS / self.grid.resolution_m)

        shadow_offset_m = radius_m * self.shadow_per_m
        axes = np.outer(radius_px, [0.9 * math.hypot(1, *self.shadow_per_m), 0.9]).astype(int).tolist()
        shadows = zip(
            self._to_fixed_point(center + 1.5 * shadow_offset_m).tolist(),
            axes,
            (255 * cover[:, 0]).tolist(),
            strict=True,
        )
        for center_px, size, opacity in sorted(shadows, key=lambda shadow: shadow[2]):
            cv2.ellipse(
                shadow_mask, center_px, size, self.season.sun_azimuth_deg - 90, 0, 360, opacity, -1, 8, SUBPIXEL_BITS
            )

        # A crown is three discs, each smaller, brighter and nearer the sun. Their colours are premultiplied.
        sizes, brightness = np.array([1, 0.76, 0.42]), np.array([0.7, 0.92, 1.1])
        centers_px = self._to_fixed_point(
            center[:, None] + radius_m[:, None] * np.outer(0.65 * (1 - sizes), self.sunward)
        )
        colors = np.dstack([color[:, None] * brightness[:, None], np.full((len(trees), 3), 255)]) * cover[:, None]
        radii = np.outer(radius_px, sizes).astype(int).ravel().tolist()
        discs = zip(centers_px.reshape(-1, 2).tolist(), radii, colors.reshape(-1, 4).tolist(), strict=True)
        for center_px, radius, rgba in discs:
            cv2.circle(crowns, center_px, radius, rgba, -1, cv2.LINE_8, SUBPIXEL_BITS)

    def _select_visible[Shape: Parcel | Patch | Box](self, shapes: Iterable[Shape], margin_m: float = 1) -> list[Shape]:
        """Return the `shapes` whose bounding boxes are within `margin_m` of the grid."""
        candidates: list[Shape] = list(shapes)
        if not candidates:
            return []
        points = np.concatenate([shape.outline for shape in candidates])
        starts = np.cumsum([0, *(len(shape.outline) for shape in candidates[:-1])])
        is_visible = np.maximum.reduceat(points, starts) > self.low_m - margin_m
        is_visible &= np.minimum.reduceat(points, starts) < self.high_m + margin_m
        return [candidates[index] for index in np.flatnonzero(is_visible.all(axis=1))]

    def _fill_polygon(self, canvas: Array, outline: Points, color: tuple[float, ...]) -> None:
        cv2.fillPoly(canvas, [self._to_fixed_point(outline)], color, cv2.LINE_AA, SUBPIXEL_BITS)

    def _to_fixed_point(self, points_m: Points) -> Array:
        """Convert `points_m` to the fixed-point pixel coordinates of OpenCV's drawing functions."""
        scale = 2**SUBPIXEL_BITS / self.grid.resolution_m
        return np.rint((points_m - self.first_pixel_m) * (scale, -scale)).astype(np.int32)
