"""Rectifies and embeds the views of one frame."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from geoloc.arrays import Array, Matrix, Points
from geoloc.frame import Frame
from geoloc.geometry.homography import apply, build_similarity, build_translation
from geoloc.geometry.rectify import Footprint, Rectifier, View
from geoloc.index.cells import CELL_PX, cells_to_pixels, normalise_vectors, sample_mask_at_cells, suppress_burstiness
from geoloc.index.level import Level
from geoloc.runtime.embedder import Embedder
from geoloc.runtime.steerers import HEADING_COUNT, HEADING_STEP_DEG
from geoloc.stopwatch import Stopwatch

_MIRROR_UNIT = build_translation(1, 0) @ np.diag([-1.0, 1, 1])


def list_valid_cells(view: View) -> Points:
    """Return the (column, row) of each cell of `view` that has data, in row-major order."""
    return np.argwhere(sample_mask_at_cells(view.mask))[:, ::-1]


def _build_steering_transform(rotation_deg: float, mirrored: bool) -> Matrix:
    return build_similarity(1, rotation_deg) @ np.diag([-1 if mirrored else 1, 1, 1])


@dataclass(frozen=True)
class Features:
    """The descriptors of a view's valid cells, whitened for one level."""

    positions: Points
    """The column and row of each cell. They are integers unless the view was steered."""
    queries: Array
    voters: Array
    """The indices of the cells that vote: every second one, because neighbouring cells are redundant."""
    footprint: Footprint
    """The frame's footprint, in cells."""


@dataclass(frozen=True)
class EmbeddedView:
    """A view with the encoder's output for it."""

    view: View
    embeddings: Array
    """The raw embeddings of the view's valid cells."""
    steerers: Array

    @cached_property
    def _layout(self) -> tuple[Points, Array, Footprint]:
        """The `positions`, `voters` and `footprint` of the view's features, before any steering."""
        positions = list_valid_cells(self.view)
        view_to_cells = build_similarity(1 / CELL_PX) @ build_translation(*-cells_to_pixels(np.zeros(2)))
        return positions, np.flatnonzero(positions.sum(axis=1) % 2 == 0), self.view.compute_footprint(view_to_cells)

    def compute_footprint(self, rotation_deg: float, mirrored: bool) -> Footprint:
        """Return the footprint in cells, as if the frame were mirrored, then rotated clockwise."""
        *_, footprint = self._layout
        footprint = footprint.apply_transform(_build_steering_transform(rotation_deg, mirrored))
        return replace(footprint, unit_to_plane=footprint.unit_to_plane @ _MIRROR_UNIT) if mirrored else footprint

    def compute_features(self, level: Level, rotation_deg: float = 0, mirrored: bool = False) -> Features:
        """Return the descriptors whitened for `level`, as if the frame were mirrored, then rotated clockwise."""
        (positions, voters, footprint), embeddings = self._layout, self.embeddings
        if rotation_deg or mirrored:
            positions = apply(_build_steering_transform(rotation_deg, mirrored), positions)
            footprint = self.compute_footprint(rotation_deg, mirrored)
            steerer = self.steerers[int(mirrored), round(rotation_deg / HEADING_STEP_DEG) % HEADING_COUNT]
            embeddings = normalise_vectors(embeddings @ steerer)
        return Features(positions, suppress_burstiness(level.whitening(embeddings)), voters, footprint)


class Query:
    """The frame that is searched for, with its image pyramid and its stopwatch."""

    def __init__(self, frame: Frame, embedder: Embedder, stopwatch: Stopwatch) -> None:
        self.frame, self.stopwatch = frame, stopwatch
        self._rectifier, self.embedder = Rectifier(frame.image), embedder

    @cached_property
    def mirrored(self) -> Query:
        """The query for the frame flipped horizontally."""
        return Query(replace(self.frame, image=cv2.flip(self.frame.image, 1)), self.embedder, self.stopwatch)

    def invert_frame(self) -> Query:
        """Return the query for the frame's negative."""
        return Query(replace(self.frame, image=255 - self.frame.image), self.embedder, self.stopwatch)

    def rectify_view(self, footprint: Footprint, level: Level | None = None) -> View:
        """Rectify the frame to `footprint` on the pixels of `level`. Without a level, `footprint` is in pixels."""
        with self.stopwatch("rectify"):
            if level is None:
                return self._rectifier.rectify_view(footprint, 1, trimmed=True)
            grid = level.grid
            return self._rectifier.rectify_view(footprint, grid.resolution_m, True, (grid.west_m, grid.north_m))

    def embed_view(self, view: View) -> EmbeddedView:
        with self.stopwatch("embed"):
            (embeddings,) = self.embedder(view.image[None], view.mask[None])
        return EmbeddedView(view, embeddings[sample_mask_at_cells(view.mask)], self.embedder.steerers)
