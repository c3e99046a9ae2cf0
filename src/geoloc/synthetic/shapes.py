"""The objects of a landscape, and the plane geometry that positions them. Lengths are in metres."""

import math
from dataclasses import dataclass, field
from itertools import pairwise

import cv2
import numpy as np

from geoloc.arrays import Array, Points

Color = tuple[float, float, float]


@dataclass(frozen=True)
class Parcel:
    """A field, garden or wood."""

    outline: Points
    cover: str
    """A key of `Season.covers`."""
    direction: Points
    """The unit direction of its crop rows."""
    seed: int
    """The random seed of its colour and its rows."""


@dataclass(frozen=True)
class Patch:
    """A flat surface that is drawn over the parcels, such as a road or a pond."""

    outline: Points
    surface: str
    """A key of `Season.surfaces`."""


@dataclass(frozen=True)
class Box:
    """A house, a chimney, a car or a bale. A roof's ridge is parallel to the first edge of `outline`."""

    outline: Points
    height_m: float
    color: Color
    ridged: bool = False
    presence_probability: float = 1
    """The probability that the object is present in a season."""


@dataclass(frozen=True)
class LandBlock:
    """The objects of one block of the landscape."""

    parcels: list[Parcel] = field(default_factory=list)
    patches: list[Patch] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    trees: list[Array] = field(default_factory=list)
    """Arrays with a row for each tree: east, north, radius, whether it is evergreen, and a tone from 0 to 1."""


def compute_area(polygon: Points) -> float:
    return float(cv2.contourArea((polygon - polygon[0]).astype(np.float32)))


def compute_edge_vectors(polygon: Points) -> Points:
    return np.concatenate([polygon[1:], polygon[:1]]) - polygon


def find_longest_edge(polygon: Points) -> Points:
    """Return the unit direction of the longest edge of `polygon`."""
    vectors = compute_edge_vectors(polygon)
    lengths = np.hypot(*vectors.T)
    return vectors[lengths.argmax()] / lengths.max()


def rotate_left(direction: Points) -> Points:
    """Return `direction` rotated by 90° anticlockwise."""
    return direction[..., ::-1] * (-1, 1)


def split_polygon(polygon: Points, point: Points, normal: Points) -> tuple[Points, Points, Points]:
    """Split the convex `polygon` by the line through `point` with `normal`. Return both parts and the cut's ends."""
    positive_side: list[Points] = []
    negative_side: list[Points] = []
    ends = []
    corners = list(zip(polygon, ((polygon - point) @ normal).tolist(), strict=True))
    for (corner, offset), (next_corner, next_offset) in pairwise([*corners, corners[0]]):
        (positive_side if offset > 0 else negative_side).append(corner)
        if (offset > 0) != (next_offset > 0):
            ends.append(corner + (next_corner - corner) * offset / (offset - next_offset))
            positive_side.append(ends[-1])
            negative_side.append(ends[-1])
    return np.array(positive_side), np.array(negative_side), np.array(ends)


def compute_inside_distance(polygon: Points, points: Points) -> Array:
    """Return the signed distance of `points` to the nearest edge of a convex, anticlockwise `polygon`."""
    inward = rotate_left(compute_edge_vectors(polygon))
    inward /= np.hypot(*inward.T)[:, None]
    return (points @ inward.T - (polygon * inward).sum(axis=1)).min(axis=-1)


def sample_segment(ends: Points, step_m: float) -> Points:
    """Return evenly spaced points along the segment `ends`, at most `step_m` apart and including both ends."""
    count = math.ceil(math.dist(*ends) / step_m) + 1
    return ends[0] + np.arange(count)[:, None] / (count - 1) * (ends[1] - ends[0])


def buffer_line(line: Points, width_m: float | Array) -> Points:
    """Return the outline of the polyline `line`, widened to `width_m`."""
    across = rotate_left(np.gradient(line, axis=0))
    across *= (width_m / 2 / np.hypot(*across.T))[:, None]
    return np.concatenate([line - across, (line + across)[::-1]])


def make_rectangle(center: Points, direction: Points, length_m: float, width_m: float) -> Points:
    corners = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
    return center + corners @ np.array([direction * length_m, rotate_left(direction) * width_m])


def generate_blob(rng: np.random.Generator, center: Points, radius_m: float) -> Points:
    """Return a random, roughly circular outline within about `radius_m` of `center`."""
    angles, orders = np.linspace(0, math.tau, 48, endpoint=False)[:, None], np.arange(2, 8)
    ripples = np.sin(angles * orders + rng.uniform(0, math.tau, 6)) @ (rng.uniform(0.1, 0.5, 6) / orders**1.3)
    return center + radius_m * (0.75 + ripples[:, None]) * np.hstack([np.cos(angles), np.sin(angles)])


def generate_lattice(polygon: Points, direction: Points, step_m: tuple[float, float]) -> Points:
    """Return a lattice of points that is aligned with `direction` and covers the bounding circle of `polygon`."""
    center = polygon.mean(axis=0)
    radius_m = np.hypot(*(polygon - center).T).max()
    offsets = np.stack(np.meshgrid(*(np.arange(-radius_m, radius_m, step) for step in step_m)), axis=-1)
    return center + offsets.reshape(-1, 2) @ np.array([direction, rotate_left(direction)])
