"""Training imagery as equal square tiles at several scales, in one tensor on the training device."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, product

import cv2
import numpy as np
import torch

from geoloc.arrays import Array

TILE_OVERLAP = 0.2
MIN_LEVEL_FILL = 0.7
"""A downsampled site must span this fraction of a tile. Smaller ones are joined in fours."""
LEVEL_WEIGHT = 2.5
"""The sampling weight of a tile against one of the next finer level, which has four times as many."""
MIN_SEARCH_RESOLUTION_M = 0.4
"""Finer levels are rarely searched, so their weight falls with the area of a pixel."""
MAX_BLACK_FRACTION = 0.02
"""A tile with more black is taken to have a no-data border, which would identify it in both images of a pair."""


@dataclass(frozen=True)
class LoadedSite:
    site_index: int
    resolution_m: float
    dates: Array
    """(dates, h, w, 3) uint8."""


@dataclass(frozen=True)
class Tile:
    site_index: int
    weight: float
    dates: Array
    """(dates, h, w, 3) uint8. The sides are less than a full tile's where the site is smaller."""


class TileStore:
    """The images of `tiles`, padded to `side_px` by reflection, and host arrays with one row for each tile."""

    def __init__(self, tiles: Sequence[Tile], side_px: int, device: torch.device) -> None:
        self.side_px = side_px
        self.site_indices = np.array([tile.site_index for tile in tiles])
        self.weights = np.array([tile.weight for tile in tiles])
        self.sizes_px = np.array([tile.dates.shape[2:0:-1] for tile in tiles])
        self.date_counts = np.array([len(tile.dates) for tile in tiles])
        self.first_image_indices = self.date_counts.cumsum() - self.date_counts
        images = np.empty((self.date_counts.sum(), side_px, side_px, 3), np.uint8)
        for padded, image in zip(images, (image for tile in tiles for image in tile.dates), strict=True):
            bottom, right = side_px - image.shape[0], side_px - image.shape[1]
            cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REFLECT, padded)
        self.images = torch.from_numpy(images).to(device)

    def draw_tiles(self, count: int, rng: np.random.Generator) -> Array:
        """Return the indices of `count` tiles, drawn by weight. A site repeats only if there are too few sites."""
        order = np.argsort(rng.exponential(size=len(self.weights)) / self.weights)  # Sampling without replacement.
        _, first_of_site = np.unique(self.site_indices[order], return_index=True)
        return np.resize(order[np.sort(first_of_site)], count)


def cut_pyramid(sites: Sequence[LoadedSite], side_px: int, max_resolution_m: float) -> list[Tile]:
    """Return the tiles of `sites`, and of the same sites halved repeatedly up to `max_resolution_m` per pixel."""
    tiles, weight = [], 1.0
    while sites:
        for site in sites:
            site_weight = weight * min(1, site.resolution_m / MIN_SEARCH_RESOLUTION_M) ** 2
            tiles += [Tile(site.site_index, site_weight, dates) for dates in _cut_windows(site.dates, side_px)]
        sites = _halve_sites([site for site in sites if 2 * site.resolution_m <= max_resolution_m], side_px)
        weight *= LEVEL_WEIGHT
    return tiles


def _cut_windows(dates: Array, side_px: int) -> Iterator[Array]:
    margins = (max(side - side_px, 0) for side in dates.shape[1:3])
    starts = (np.linspace(0, px, math.ceil(px / (side_px * (1 - TILE_OVERLAP))) + 1, dtype=int) for px in margins)
    for row, column in product(*starts):
        window = dates[:, row : row + side_px, column : column + side_px]
        if (window[:, ::8, ::8].max(axis=3) < 3).mean(axis=(1, 2)).max() <= MAX_BLACK_FRACTION:
            yield window


def _halve_sites(sites: Sequence[LoadedSite], side_px: int) -> list[LoadedSite]:
    """Return `sites` at half the resolution, with the small ones of equal shape joined in squares of four."""
    halved: list[LoadedSite] = []
    small: dict[tuple[tuple[int, ...], float], list[LoadedSite]] = defaultdict(list)
    for site in sites:
        size_px = max(site.dates.shape[2] // 2, 1), max(site.dates.shape[1] // 2, 1)
        dates = np.stack([cv2.resize(date, size_px, interpolation=cv2.INTER_AREA) for date in site.dates])
        is_large = min(size_px) >= MIN_LEVEL_FILL * side_px
        group = halved if is_large else small[dates.shape, site.resolution_m]
        group.append(LoadedSite(site.site_index, 2 * site.resolution_m, dates))
    for four in (four for group in small.values() for four in batched(group, 4, strict=False) if len(four) == 4):
        rows = [np.concatenate([site.dates for site in row], axis=2) for row in (four[:2], four[2:])]
        halved.append(LoadedSite(four[0].site_index, four[0].resolution_m, np.concatenate(rows, axis=1)))
    return halved
