"""Method B's search: a global embedding of the frame is compared with every window of the map."""

from pathlib import Path

import cv2
import numpy as np

from geoloc.arrays import Array
from geoloc.baselines.area import Area
from geoloc.baselines.dense import embed_area
from geoloc.baselines.placement import Placement
from geoloc.baselines.telemetry import estimate_footprint
from geoloc.frame import Frame
from geoloc.geometry.homography import build_translation
from geoloc.geometry.rectify import Rectifier
from geoloc.index.cells import CELL_PX, sample_mask_at_cells
from geoloc.index.whitening import Whitening
from geoloc.runtime.embedder import Embedder
from geoloc.runtime.weights import PRETRAINED_ENCODER

RESOLUTION_M = 0.6
MAX_WHITENING_CELLS = 20_000
CONTEXT_CELLS = 5
"""The encoder subtracts each cell's local mean, which is unreliable within this distance of the frame's edge."""


class SlidingWindow:
    """A window's embedding is the mean of its cell embeddings, so the map is encoded only once."""

    def __init__(self, area: Area, weights: Path | None = None, device: str = "auto") -> None:
        self._area = area.select_level(RESOLUTION_M)
        self._embedder = Embedder(weights or PRETRAINED_ENCODER, device)
        cells = embed_area(self._area, self._embedder, self._embedder.dimensions).numpy()
        self._valid = cells.any(-1) & sample_mask_at_cells(self._area.mask)[: cells.shape[0], : cells.shape[1]]
        sample = np.argwhere(self._valid)
        sample = sample[:: len(sample) // MAX_WHITENING_CELLS + 1]
        self._whitening = Whitening.fit(cells[sample[:, 0], sample[:, 1]])
        self._channels = np.stack([self._whitening(row).T for row in cells], 1) * self._valid

    def locate(self, frame: Frame) -> Placement | None:
        if (footprint := estimate_footprint(frame)) is None:
            return None
        view = Rectifier(frame.image).rectify_view(footprint, self._area.grid.resolution_m)
        window = _compute_edge_weights(sample_mask_at_cells(view.mask))
        cells = self._whitening(self._embedder(view.image[None], view.mask[None])[0])
        similarity = self._compute_similarity(np.tensordot(window, cells), window)
        row, column = np.unravel_index(similarity.argmax(), similarity.shape)
        corner_px = CELL_PX * (np.array([column, row]) - np.array(window.shape[::-1]) // 2)
        return Placement(self._area.grid.pixels_to_plane @ build_translation(*corner_px) @ view.unit_to_view)

    def _compute_similarity(self, embedding: Array, window: Array) -> Array:
        """Return the cosine similarity, up to a constant factor, of `embedding` and the `window` at each map cell."""
        products, squares = np.zeros((2, *self._valid.shape), np.float32)
        for value, channel in zip(embedding, self._channels, strict=True):
            pooled = cv2.filter2D(channel, -1, window, borderType=cv2.BORDER_CONSTANT)
            products += value * pooled
            squares += pooled**2
        return np.where(self._valid, products / np.sqrt(squares + 1e-6), -np.inf)


def _compute_edge_weights(valid: Array) -> Array:
    """Return weights that rise from 0 at the edge of `valid` to 1 at `CONTEXT_CELLS` inside it."""
    distances = cv2.distanceTransform(np.pad(valid, 1).astype(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    return np.minimum(distances / CONTEXT_CELLS, 1) ** 2
