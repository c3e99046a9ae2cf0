"""Assembly of a level's files from its embedded blocks."""

from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from geoloc.arrays import Array
from geoloc.files import open_atomically, write_atomically
from geoloc.geometry.grid import Grid
from geoloc.index.blocks import Block
from geoloc.index.cells import normalise_vectors
from geoloc.index.checksums import save_array
from geoloc.index.codes import pack_codes
from geoloc.index.level import CODES, IMAGERY, PAGES, VALID, WHITENING, count_cells
from geoloc.index.neighbours import NeighboursBuilder
from geoloc.index.pages import PAGE_CELLS, compute_cell_ids
from geoloc.index.whitening import Whitening
from geoloc.runtime.parallel import map_in_threads

SAMPLE_CELLS = 50_000
"""The number of cells to which the whitening and the inverted file's centroids are fitted."""
MIN_CELLS = 36
"""The number of cells in the smallest accepted map."""


def assemble_level(directory: Path, grid: Grid, blocks: list[Block]) -> int:
    """Write the level into `directory`, and return its cell count. Below `MIN_CELLS`, write nothing and return 0."""
    masks = [block.load("valid")[0] for block in blocks]
    cell_count, page_count = sum(int(valid.sum()) for valid in masks), sum(map(len, masks))
    if cell_count < MIN_CELLS:
        return 0
    blocks = [block for block, valid in zip(blocks, masks, strict=True) if len(valid)]
    sample = _sample_embeddings(blocks, SAMPLE_CELLS / cell_count)
    whitening = Whitening.fit(sample)
    neighbours = NeighboursBuilder(whitening(sample), cell_count)
    write_atomically(directory / WHITENING, save(vars(whitening)))
    save_array(directory / VALID, np.concatenate(masks))
    _write_imagery(directory, blocks)
    page_shape = PAGE_CELLS, PAGE_CELLS, whitening.projection.shape[1] // 2
    # Not through a memory map, which raises SIGBUS when the disk is full.
    with open_atomically(directory / CODES) as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (page_count, *page_shape)}
        np.lib.format.write_array_header_1_0(file, header)
        encoded_blocks = map_in_threads(partial(_encode_block, whitening, neighbours), blocks)
        for block, (vectors, list_indices, packed) in zip(blocks, encoded_blocks, strict=True):
            positions, valid = block.load("positions", "valid")
            codes = np.zeros((len(valid), *page_shape), np.uint8)
            codes[valid] = packed
            file.write(codes.data)
            neighbours.add(vectors, list_indices, compute_cell_ids(positions, valid, count_cells(grid)[0]))
    neighbours.write(directory)
    return cell_count


def _write_imagery(directory: Path, blocks: list[Block]) -> None:
    """Write the JPEGs of all pages into one file, and the table of each page's position and byte range."""
    pages = []
    with open_atomically(directory / IMAGERY) as file:
        for block in blocks:
            positions, jpegs, sizes = block.load("positions", "jpegs", "sizes")
            stops = file.tell() + np.cumsum(sizes)
            file.write(jpegs.data)
            pages.append(np.column_stack([positions, stops - sizes, stops]))
    save_array(directory / PAGES, np.concatenate(pages))


def _encode_block(whitening: Whitening, neighbours: NeighboursBuilder, block: Block) -> tuple[Array, Array, Array]:
    """Return the whitened embeddings of `block`, their inverted list indices and their 4-bit codes."""
    vectors = whitening(_normalise_embeddings(block.load("embeddings")[0]))
    return vectors, neighbours.assign(vectors), pack_codes(vectors)


def _sample_embeddings(blocks: list[Block], fraction: float) -> Array:
    """Return a random `fraction` of the embeddings in `blocks`, normalised."""
    rng = np.random.default_rng(0)
    parts = (block.load("embeddings")[0] for block in blocks)
    return _normalise_embeddings(np.concatenate([part[rng.random(len(part)) < fraction] for part in parts]))


def _normalise_embeddings(embeddings: Array) -> Array:
    return normalise_vectors(embeddings.astype(np.float32))
