"""Mining of the coarse stage's examples: true candidates, and the hard negatives that the search ranks highest."""

from collections.abc import Iterator
from itertools import batched, chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geoloc.arrays import Array, Mask
from geoloc.geometry.homography import apply, build_similarity, build_translation
from geoloc.geometry.rectify import Footprint
from geoloc.index.cells import CELL_PX
from geoloc.index.reading import Index
from geoloc.matching.correlation import SEARCH_RADIUS_CELLS
from geoloc.matching.loftr_aerial import LoftrAerialMatcher
from geoloc.runtime.embedder import Embedder
from geoloc.search.align import Alignment, align_coarse_to_fine
from geoloc.search.candidates import Candidate, suppress_non_maxima
from geoloc.search.propose import PEAK_COUNT, propose_candidates
from geoloc.search.views import Query
from geoloc.stopwatch import Stopwatch
from geoloc.training.simulation.maps import SimulatedTrial

ROUND_COUNT = 2
"""The first rounds of the search are the cheapest, and their hard negatives resemble those of later rounds."""
MAX_PERTURBATION_SIGMA = 0.09
"""The maximum σ of a candidate's perturbation before alignment, as a fraction of its side."""
MIN_NEGATIVE_ERROR_CELLS = 2 * SEARCH_RADIUS_CELLS
"""A view whose error is between `SEARCH_RADIUS_CELLS` and this is ambiguous, and is omitted."""


class Example(NamedTuple):
    """The cost volume of an aligned view, the mask of its cells, and their labels."""

    volume: Array
    valid: Mask
    offsets_cells: Array
    """(rows, columns, 2): the true offset of each cell, or NaN for a negative."""


def mine_examples(
    aligner: LoftrAerialMatcher, index: Index, embedder: Embedder, trial: SimulatedTrial, rng: np.random.Generator
) -> Iterator[Example]:
    """Yield the examples of `trial` on `index`, aligned with `aligner`."""
    query = Query(trial.frame, embedder, Stopwatch())
    round_count = 1 if trial.frame.telemetry.heading_deg is None else ROUND_COUNT
    rounds = islice(propose_candidates(query, index, None), round_count)
    best: dict[bool, Candidate] = {}  # The true candidate, if found, and the hardest negative.
    for candidate in suppress_non_maxima(chain(*rounds), PEAK_COUNT):
        best.setdefault(trial.is_true_candidate(candidate), candidate)
    for candidate in best.values():
        for alignment in align_coarse_to_fine(query, _perturb_footprint(candidate.footprint, rng), index, aligner):
            if example := _label_alignment(alignment, trial):
                yield example


def write_examples(path: Path, examples: list[Example]) -> None:
    """Write the arrays of `examples` to `path`, in NumPy's npz format."""
    with path.open("wb") as file:
        np.savez(file, *chain.from_iterable(examples))


def read_examples(path: Path) -> list[Example]:
    """Return the examples that `write_examples` wrote to `path`."""
    with np.load(path) as arrays:
        return [Example(*fields) for fields in batched(arrays.values(), len(Example._fields), strict=True)]


def _perturb_footprint(footprint: Footprint, rng: np.random.Generator) -> Footprint:
    """Return `footprint` under a random homography about its centre."""
    # If most examples were already aligned, the matcher would learn to predict zero offsets.
    error = np.eye(3) + rng.normal(0, rng.uniform(0, MAX_PERTURBATION_SIGMA), (3, 3))
    error[2, 2] = 1
    centred = build_similarity(footprint.area_m2**-0.5) @ build_translation(*-footprint.outline_m.mean(axis=0))
    return footprint.apply_transform(np.linalg.inv(centred) @ error @ centred)


def _label_alignment(alignment: Alignment, trial: SimulatedTrial) -> Example | None:
    """Return `alignment` labelled by the ground truth of `trial`, or None if its label is ambiguous."""
    offsets = np.full((*alignment.valid.shape, 2), np.nan, np.float32)
    in_view = alignment.coarse.matches.in_view
    if (true_m := trial.locate_points(apply(alignment.view.view_to_unit, in_view))) is not None:
        true_offsets = (apply(alignment.grid.plane_to_pixels, true_m) - in_view) / CELL_PX
        distances = np.abs(true_offsets).max(axis=1)
        if np.median(distances) <= SEARCH_RADIUS_CELLS:
            offsets[alignment.valid] = true_offsets
        elif np.quantile(distances, 0.1) < MIN_NEGATIVE_ERROR_CELLS:
            return None
    return Example(alignment.volume.astype(np.float16), alignment.valid, offsets)
