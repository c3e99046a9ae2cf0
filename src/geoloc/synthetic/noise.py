"""Deterministic noise as a function of ground position, so that overlapping windows agree."""

import math
import zlib
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from geoloc.arrays import Array, Points
from geoloc.geometry.grid import Grid


def make_rng(seed: int, stream: str, *indices: int) -> np.random.Generator:
    """Return a generator that is determined by `seed`, the name `stream` and the integers `indices`."""
    return np.random.default_rng([number % 2**32 for number in (seed, zlib.crc32(stream.encode()), *indices)])


def sample_smooth_noise(points_m: Points, seed: int, stream: str, wavelength_m: float) -> Array:
    """Return a sum of sinusoids at `points_m`, with a mean of 0 and a standard deviation of 1."""
    wave_vectors, phases = _generate_waves(seed, stream)
    return np.sin(points_m @ wave_vectors / wavelength_m + phases).sum(axis=-1) / math.sqrt(len(phases) / 2)


@lru_cache
def _generate_waves(seed: int, stream: str, count: int = 5) -> tuple[Array, Array]:
    rng = make_rng(seed, stream)
    angles = (np.arange(count) + rng.random(count)) * math.pi / count
    wave_vectors = np.array([np.cos(angles), np.sin(angles)]) * math.tau * rng.uniform(0.6, 1.5, count)
    return wave_vectors, rng.uniform(0, math.tau, count)


def render_fractal_noise(grid: Grid, seed: int, stream: str, cell_m: float, amplitudes: Sequence[float]) -> Array:
    """Return float32 value noise on `grid`, with one octave for each of `amplitudes`.

    The finest octave has cells of `cell_m`. Octaves that are finer than a pixel are skipped.
    """
    skipped = min(max(0, math.ceil(math.log2(grid.resolution_m / cell_m) - 0.3)), len(amplitudes) - 1)
    cell_m *= 2**skipped
    step = grid.resolution_m / cell_m
    x, y = grid.west_m / cell_m + step / 2, -grid.north_m / cell_m + step / 2
    columns = range(math.floor(x), math.ceil(x + grid.width * step) + 1)
    rows = range(math.floor(y), math.ceil(y + grid.height * step) + 1)
    key = zlib.crc32(f"{seed} {stream}".encode()) + skipped
    pixels_to_cells = np.array([[step, 0, x - columns.start], [0, step, y - rows.start]])
    cells = _sum_octaves(columns, rows, key, amplitudes[skipped:])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(cells, pixels_to_cells, (grid.width, grid.height), flags=flags)


def _sum_octaves(columns: range, rows: range, key: int, amplitudes: Sequence[float]) -> Array:
    cells = _hash_cells(columns, rows, key) * np.float32(amplitudes[0])
    if len(amplitudes) > 1:
        # A margin of two cells keeps the filter's border out of the result.
        coarse_columns, coarse_rows = (range(span.start // 2 - 2, span.stop // 2 + 3) for span in (columns, rows))
        coarse = cv2.pyrUp(_sum_octaves(coarse_columns, coarse_rows, key + 1, amplitudes[1:]))
        cells += coarse[rows.start - 2 * coarse_rows.start :, columns.start - 2 * coarse_columns.start :][
            : len(rows), : len(columns)
        ]
    return cells


def _hash_cells(columns: range, rows: range, key: int) -> Array:
    """Return a value in [-1, 1) for each cell, using MurmurHash3's finaliser."""
    x, y = (np.arange(span.start, span.stop) for span in (columns, rows))
    bits = (x * 0x9E3779B1 + key * 0x27D4EB2F).astype(np.uint32) ^ (y * 0x7FEB352D).astype(np.uint32)[:, None]
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits ^= bits >> shift
        bits *= np.uint32(factor)
    return bits.view(np.int32).astype(np.float32) * np.float32(2.0**-31)
