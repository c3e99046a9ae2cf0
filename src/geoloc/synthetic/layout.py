"""The layout of the landscape, which is the same in every season.

The land is a lattice of blocks. Each is laid out from its own seed with straight lines, and then the whole is warped.
The constants were tuned visually.
"""

import math
from functools import lru_cache
from itertools import product

import numpy as np

from geoloc.arrays import Array, Points
from geoloc.synthetic import shapes
from geoloc.synthetic.buildings import add_homestead
from geoloc.synthetic.noise import make_rng, sample_smooth_noise
from geoloc.synthetic.shapes import Box, LandBlock, Parcel, Patch

BLOCK_M = 320
ROWS_PER_RIVER = 7
# How far a block's objects and their shadows extend beyond its corners.
OVERHANG_M = 70
# Enough for a row of windows across a wide map; a block takes some 100 kB.
CACHED_BLOCKS = 512
_ROTATION = np.array([[0.92, 0.39], [-0.39, 0.92]])


def list_blocks_in_bounds(seed: int, low_m: Points, high_m: Points) -> list[LandBlock]:
    """Return the blocks that are visible between the south-west corner `low_m` and the north-east corner `high_m`."""
    corners = np.array(list(product(*zip(low_m, high_m, strict=True)))) @ np.linalg.inv(_ROTATION) / BLOCK_M
    spans = (range(math.floor(values.min() - 1), math.ceil(values.max() + 1)) for values in corners.T)
    outlines = {block_index: _generate_warped_corners(seed, *block_index) for block_index in product(*spans)}
    return [
        _generate_block(seed, *block_index)
        for block_index, outline in outlines.items()
        if (outline.max(axis=0) + OVERHANG_M > low_m).all() and (outline.min(axis=0) - OVERHANG_M < high_m).all()
    ]


def _warp_points(seed: int, points: Points) -> Points:
    """Rotate `points` and displace them with smooth noise, so that straight lines become curves."""
    shifts = [
        24 * sample_smooth_noise(points, seed, axis, 1100) + 4 * sample_smooth_noise(points, seed, axis * 2, 290)
        for axis in "xy"
    ]
    return points @ _ROTATION + np.stack(shifts, axis=-1)


def _generate_corners(seed: int, column: int, row: int) -> Points:
    """Return a block's corners, anticlockwise from the south-west."""
    # A jitter of less than a quarter of a block keeps it convex.
    nodes = [(column, row), (column + 1, row), (column + 1, row + 1), (column, row + 1)]
    return np.array([node + make_rng(seed, "node", *node).uniform(-0.24, 0.24, 2) for node in nodes]) * BLOCK_M


@lru_cache(8 * CACHED_BLOCKS)
def _generate_warped_corners(seed: int, column: int, row: int) -> Points:
    return _warp_points(seed, _generate_corners(seed, column, row))


@lru_cache(CACHED_BLOCKS)
def _generate_block(seed: int, column: int, row: int) -> LandBlock:
    return _BlockPlanner(seed, column, row).plan_block()


class _BlockPlanner:
    """A generator of one block's layout. It works in unwarped coordinates and warps each object as it is added."""

    def __init__(self, seed: int, column: int, row: int) -> None:
        self.seed, self.column, self.row = seed, column, row
        self.rng = rng = make_rng(seed, "block", column, row)
        self.block, self.corners = LandBlock(), _generate_corners(seed, column, row)
        has_village, corner_weights = rng.random() < 0.22, rng.dirichlet([2] * 4)
        if (column, row) == (0, 0):  # Small maps lie around the origin, and should have a village.
            has_village, corner_weights = True, np.array([0.7, 0.12, 0.06, 0.12])
        self.settlement = corner_weights @ self.corners
        self.settlement_radius_m = rng.uniform(80, 150) if has_village else rng.uniform(20, 45)
        self.wood_probability = 0.14 + 0.14 * float(sample_smooth_noise(self.corners[0], seed, "woods", 1700))
        self.field_m2 = rng.uniform(6_000, 22_000)

    def plan_block(self) -> LandBlock:
        for border in (self.corners[[0, 1]], self.corners[[0, 3]]):  # Neighbours add the other two.
            self._add_border(border, self.rng.choice(["road", "track", "hedge"], p=[0.55, 0.3, 0.15]))
        self._subdivide_polygon(self.corners)
        if self.row % ROWS_PER_RIVER == ROWS_PER_RIVER - 1:
            self._add_river()
        return self.block

    def _subdivide_polygon(self, polygon: Points) -> None:
        """Split `polygon` recursively into parcels, adding roads or hedges along some of the cuts."""
        rng, area_m2, direction = self.rng, shapes.compute_area(polygon), shapes.find_longest_edge(polygon)
        is_in_settlement = math.dist(polygon.mean(axis=0), self.settlement) < self.settlement_radius_m
        is_in_settlement |= bool(shapes.compute_inside_distance(polygon, self.settlement) > 0)
        if area_m2 < (1_300 if is_in_settlement else self.field_m2) * rng.uniform(0.7, 1.4):
            self._add_parcel(polygon, is_in_settlement)
            return
        in_strips = not is_in_settlement and rng.random() < 0.25
        normal = (shapes.rotate_left(direction) if in_strips else direction) + rng.normal(0, 0.07, 2)
        *parts, ends = shapes.split_polygon(polygon, rng.dirichlet([6] * len(polygon)) @ polygon, normal)
        if is_in_settlement and area_m2 > 5_000:
            self._add_border(ends, "street" if self.settlement_radius_m > 60 else "track")
        elif rng.random() < 0.45:
            self._add_border(ends, "hedge")
        for part in parts:
            self._subdivide_polygon(part)

    def _add_parcel(self, polygon: Points, is_in_settlement: bool) -> None:
        """Add `polygon` as a parcel with a random land cover and the objects that belong to it."""
        rng, center, direction = self.rng, polygon.mean(axis=0), shapes.find_longest_edge(polygon)
        clearance_m = float(shapes.compute_inside_distance(polygon, center))
        cover: str = rng.choice(["crop", "meadow", "orchard", "pond"], p=[0.64, 0.26, 0.05, 0.05])
        cover = "garden" if is_in_settlement else "wood" if rng.random() < self.wood_probability else cover
        sides = np.stack([polygon, polygon + shapes.compute_edge_vectors(polygon)], axis=1)
        outline = np.concatenate([shapes.sample_segment(side, 15)[:-1] for side in sides])
        warped_center, ahead = _warp_points(self.seed, np.array([center, center + direction]))
        warped_direction = (ahead - warped_center) / math.dist(ahead, warped_center)
        ground = "meadow" if cover in ("orchard", "pond") else cover
        self.block.parcels.append(
            Parcel(_warp_points(self.seed, outline), ground, warped_direction, int(rng.integers(2**31)))
        )
        scattered = rng.dirichlet([0.5] * len(polygon), rng.integers(1, 14)) @ polygon
        if cover == "garden":
            if clearance_m > 8 and self._compute_river_distance_m(center) > 32:
                add_homestead(self.block, rng, warped_center, warped_direction, clearance_m)
            self._add_trees(scattered[np.hypot(*(scattered - center).T) > 10], 2.4, 0.25)
        elif cover == "wood":
            points = shapes.generate_lattice(polygon, direction, (6.5, 6.5))
            points += rng.normal(0, 1.8, points.shape)
            kept = (shapes.compute_inside_distance(polygon, points) > 4) & (
                sample_smooth_noise(points, self.seed, "glades", 70) > -1.5
            )
            self._add_trees(points[kept], 4.2, rng.choice([0.05, 0.25, 0.85]))
        elif cover == "orchard":
            points = shapes.generate_lattice(polygon, direction, (rng.uniform(5, 8), rng.uniform(8, 11)))
            self._add_trees(
                points[(shapes.compute_inside_distance(polygon, points) > 6) & (rng.random(len(points)) < 0.88)], 2, 0
            )
        elif cover == "pond":
            shore = shapes.generate_blob(rng, center, 0.8 * clearance_m)
            self._add_patch(center + 1.12 * (shore - center), "bank")
            self._add_patch(shore, "water")
            self._add_trees(center + 1.25 * (shore[rng.random(len(shore)) < 0.4] - center), 3, 0.1)
        elif cover == "meadow":
            self._add_patch(shapes.generate_blob(rng, scattered[0], rng.uniform(2, 8)), "dirt")
            self._add_trees(scattered[1:], 3.5, 0.1)
        elif rng.random() < 0.3:
            points = rng.dirichlet([1] * len(polygon), 14) @ polygon
            for bale in _warp_points(self.seed, points[self._compute_river_distance_m(points) > 15]):
                self.block.boxes.append(
                    Box(
                        shapes.make_rectangle(bale, warped_direction, 2, 1.3),
                        1.3,
                        (196, 180, 130),
                        presence_probability=0.3,
                    )
                )

    def _add_border(self, ends: Points, kind: str) -> None:
        """Add a road, street, track or hedge, as `kind` says, along the segment `ends`."""
        rng, line = self.rng, shapes.sample_segment(ends, 8)
        if kind == "hedge":
            self._add_tree_row(shapes.sample_segment(ends, 2.2), 1.6, 1)
            self._add_tree_row(line, 3.8, 0)
            return
        width_m = {"road": 6.5, "street": 4.8, "track": 3.2}[kind]
        self._add_patch(shapes.buffer_line(line, width_m + 3.5), "verge")
        self._add_patch(shapes.buffer_line(line, width_m), "dirt" if kind == "track" else kind)
        if kind == "track":
            self._add_patch(shapes.buffer_line(line, rng.uniform(0.1, 0.9, len(line))), "tuft")
        else:  # Rounds off the junctions.
            for end in ends:
                self._add_patch(shapes.generate_blob(rng, end, 0.8 * width_m), kind)
        if kind == "road":
            for dash in zip(line[1:-1], (2 * line[1:-1] + line[2:]) / 3, strict=True):
                self._add_patch(shapes.buffer_line(np.array(dash), 0.18), "paint")
        lateral = shapes.rotate_left(shapes.find_longest_edge(ends)) * rng.choice([-1, 1])
        self._add_tree_row(line + lateral * (width_m / 2 + 3.5), 3.2, -0.4)

    def _add_river(self) -> None:
        east_m = (self.column + np.linspace(-0.02, 1.02, 60)) * BLOCK_M
        line = np.stack([east_m, self._compute_river_north_m(east_m)], axis=-1)
        width_m = 15 + 2.5 * sample_smooth_noise(line, self.seed, "river width", 110)
        self._add_patch(shapes.buffer_line(line, width_m + 12), "bank")
        self._add_patch(shapes.buffer_line(line, width_m), "water")
        banks = shapes.buffer_line(line, width_m + 14)
        self._add_tree_row(banks, 4, 0.6)

    def _compute_river_north_m(self, east_m: Array) -> Array:
        row = self.row + 3 - (self.row + 4) % ROWS_PER_RIVER  # The nearest row with a river.
        course = np.stack([east_m, np.full_like(east_m, row * 1e4)], axis=-1)
        return (row + 0.5) * BLOCK_M + 30 * sample_smooth_noise(course, self.seed, "meander", 300)

    def _compute_river_distance_m(self, points: Points) -> Array:
        north_m, next_north_m = (self._compute_river_north_m(points[..., 0] + step) for step in (0, 1))
        return np.abs(points[..., 1] - north_m) / np.hypot(1, next_north_m - north_m)

    def _add_tree_row(self, line: Points, radius_m: float, density: float) -> None:
        """Add trees with gaps along `line`. `density` is a threshold on the noise: 0 fills half of the line."""
        points = line[
            sample_smooth_noise(line, self.seed, f"gaps {radius_m}", 90) + self.rng.normal(0, 0.5, len(line)) < density
        ]
        self._add_trees(points + self.rng.normal(0, radius_m / 4, points.shape), radius_m, 0.1)

    def _add_trees(self, points: Points, radius_m: float, evergreen_fraction: float) -> None:
        points = points[self._compute_river_distance_m(points) > 11]
        size, type_sample, tone = self.rng.random((3, len(points)))
        columns = [
            _warp_points(self.seed, points),
            radius_m * (0.65 + 0.7 * size),
            type_sample < evergreen_fraction,
            tone,
        ]
        self.block.trees.append(np.column_stack(columns))

    def _add_patch(self, outline: Points, surface: str) -> None:
        self.block.patches.append(Patch(_warp_points(self.seed, outline), surface))
