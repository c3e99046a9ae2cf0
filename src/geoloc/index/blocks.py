"""Blocks, the units of work of an index build. Each is a part of one level, embedded and saved independently."""

import threading
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from geoloc.arrays import Array, Image, Mask
from geoloc.files import open_atomically
from geoloc.geometry.grid import Grid
from geoloc.index.cells import CELL_PX, sample_mask_at_cells
from geoloc.index.imagery import encode_jpeg
from geoloc.index.level import Level, Window, count_cells
from geoloc.index.pages import PAGE_CELLS, PAGE_PX, compute_coverage_mask
from geoloc.runtime.embedder import Embedder

BLOCK_FORMAT_VERSION = 2
"""Part of the cache key, so that a build never resumes from block files with another layout."""
BLOCK_PX = 4 * PAGE_PX
MARGIN_PX = 48
"""The context that is read around a block, so that its edge cells get the same embeddings as interior ones."""
_inference_lock = threading.Lock()  # Each forward pass takes about 250 MB.


class ImagerySource(Protocol):
    """Imagery that can be read on any grid, as an RGB image and a validity mask."""

    def read(self, window: Grid) -> tuple[Image, Mask]: ...


@dataclass(frozen=True)
class DownsampledLevel:
    """A finished level, read at half its resolution, so that the source is decoded only once."""

    directory: Path
    grid: Grid

    def read(self, window: Grid) -> tuple[Image, Mask]:
        corner_m = np.array([window.west_m - self.grid.west_m, self.grid.north_m - window.north_m])
        column, row = np.round(corner_m / self.grid.resolution_m / CELL_PX).astype(int).tolist()
        cells = Window(column, row, 2 * window.width // CELL_PX, 2 * window.height // CELL_PX)
        image, mask = Level(self.directory, self.grid).read_image(cells)
        return cv2.resize(image, (window.width, window.height), interpolation=cv2.INTER_AREA), mask[::2, ::2]


@dataclass(frozen=True)
class Block:
    """One square of a level, and the file that holds its embedded pages."""

    path: Path
    """The output file. If it exists, the block is finished."""
    window: Window
    grid: Grid
    """The grid of the block's level."""

    def load(self, *names: str) -> list[Array]:
        """Return the arrays with these `names` from the block's output file."""
        with np.load(self.path) as archive:
            return [archive[name] for name in names]


def plan_blocks(directory: Path, grid: Grid, boxes_m: Array) -> list[Block]:
    """Return the blocks of `grid` that intersect `boxes_m`, with their output files in `directory`."""
    (columns, rows), side = count_cells(grid), BLOCK_PX // CELL_PX
    return [
        Block(directory / f"{y}_{x}.npz", Window(x, y, min(side, columns - x), min(side, rows - y)), grid)
        for y, x in (np.argwhere(compute_coverage_mask(grid, boxes_m, BLOCK_PX)) * side).tolist()
    ]


def embed_block(block: Block, source: ImagerySource, encoder: Path, encoder_sha256: str, device: str) -> None:
    """Read `block` from `source`, embed it, and save the position, mask, embeddings and JPEG of each page."""
    column, row, width, height = block.window.in_pixels
    padded = block.grid.window(column - MARGIN_PX, row - MARGIN_PX, width + 2 * MARGIN_PX, height + 2 * MARGIN_PX)
    image, mask = source.read(padded)
    inner = np.s_[MARGIN_PX:-MARGIN_PX, MARGIN_PX:-MARGIN_PX]
    valid = _find_valid_cells(mask[inner])
    with _inference_lock:
        vectors = _embed_valid_cells(image, mask, valid, _load_embedder(encoder, encoder_sha256, device))
    positions, masks, embeddings, jpegs = [], [], [vectors[:0, 0]], []
    for y, x in product(*(range(0, side, PAGE_CELLS) for side in valid.shape)):
        if (page := Window(x, y, PAGE_CELLS, PAGE_CELLS).crop_array(valid)).any():
            cells = np.s_[y : y + PAGE_CELLS, x : x + PAGE_CELLS]
            positions.append((block.window.column + x, block.window.row + y))
            masks.append(page)
            embeddings.append(vectors[cells][valid[cells]])
            jpegs.append(encode_jpeg(image[inner][y * CELL_PX :, x * CELL_PX :][:PAGE_PX, :PAGE_PX]))
    with open_atomically(block.path) as file:
        np.savez(
            file,
            positions=np.array(positions, np.int64) // PAGE_CELLS,
            valid=np.array(masks, bool).reshape(-1, PAGE_CELLS, PAGE_CELLS),
            embeddings=np.concatenate(embeddings),
            jpegs=np.frombuffer(b"".join(jpegs), np.uint8),
            sizes=np.array([len(jpeg) for jpeg in jpegs], np.int64),
        )


def _embed_valid_cells(image: Image, mask: Mask, valid: Mask, embedder: Embedder) -> Array:
    """Return an int8 embedding for each cell of the padded `image`.

    Only the bounding box of the `valid` cells goes through the CNN.
    """
    vectors = np.zeros((*valid.shape, embedder.dimensions), np.int8)
    if valid.any():
        left, top, width, height = cv2.boundingRect(valid.view(np.uint8))
        # The encoder's coarsest stage takes cells in pairs.
        cells = [slice(first // 2 * 2, (first + size + 1) // 2 * 2) for first, size in ((top, height), (left, width))]
        pixels = tuple(slice(span.start * CELL_PX, span.stop * CELL_PX + 2 * MARGIN_PX) for span in cells)
        margin = MARGIN_PX // CELL_PX
        embeddings = embedder(image[pixels][None], mask[pixels][None])[0, margin:-margin, margin:-margin]
        # Only the direction counts, so each vector may use the whole range of a byte.
        vectors[tuple(cells)] = np.rint(
            embeddings * (127 / np.abs(embeddings).max(axis=2, keepdims=True, initial=1e-9))
        )
    return vectors


def _find_valid_cells(mask: Mask) -> Mask:
    """Return the mask of the cells in which every pixel of `mask` is set."""
    return sample_mask_at_cells(cv2.erode(np.ascontiguousarray(mask).view(np.uint8), np.ones((CELL_PX, CELL_PX)))) > 0


@lru_cache(1)
def _load_embedder(encoder: Path, sha256: str, device: str) -> Embedder:
    """Load `encoder` once in each process. `sha256` is a cache key that distinguishes files with the same path."""
    return Embedder(encoder, device)
