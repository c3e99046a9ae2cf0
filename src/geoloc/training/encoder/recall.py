"""The encoder's validation metric: the recall of frames of one date among all validation sites at another."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from geoloc.arrays import Array, Image
from geoloc.index.cells import CELL_PX
from geoloc.index.whitening import Whitening
from geoloc.training.pairs.cells import compute_cell_centres, find_shared_cells
from geoloc.training.pairs.sampling import PairBatch

MAX_ERROR_PX = 1.5 * CELL_PX
EXAMPLE_COUNT, EXAMPLE_PX = 6, 160


@dataclass(frozen=True)
class Recall:
    site_recalls: Array
    """For each site, the fraction of its frame's cells whose nearest neighbour shows the same ground."""
    frame_recall: float
    """The fraction of frames whose cells vote for the true site. It saturates long before the cells' recall."""
    examples: Image

    @property
    def cell_recall(self) -> float:
        return float(self.site_recalls.mean())


class Gallery:
    """Collects the embeddings of one validation pair for each site."""

    def __init__(self) -> None:
        self._batches: list[tuple[Tensor, ...]] = []

    def add_batch(self, pairs: PairBatch, anchors: Tensor, positives: Tensor) -> None:
        channels_last = (embeddings.permute(0, 2, 3, 1) for embeddings in (anchors, positives))
        self._batches.append((pairs.anchor, pairs.positive, *channels_last, *find_shared_cells(pairs)))

    def compute_recall(self) -> Recall:
        """Whiten the embeddings as an index does, and search all positives for each cell of each anchor."""
        frames, maps, anchors, positives, expected_px, shared = map(torch.cat, zip(*self._batches, strict=True))
        raw_queries, raw_keys = (cells.float().cpu().numpy() for cells in (anchors, positives.flatten(0, 2)))
        whitening = Whitening.fit(raw_keys)
        queries, keys = (torch.from_numpy(whitening(raw)).to(positives.device) for raw in (raw_queries, raw_keys))
        centres_px = compute_cell_centres(positives.shape[1], positives.shape[2], keys.device).flatten(0, 1)
        site_recalls, retrieved_sites = [], []
        for site in range(len(queries)):
            nearest = (queries[site][shared[site]] @ keys.T).argmax(1)
            sites, cells = nearest // len(centres_px), nearest % len(centres_px)
            errors_px = (centres_px[cells] - expected_px[site][shared[site]]).norm(dim=1)
            site_recalls.append(int(((sites == site) & (errors_px < MAX_ERROR_PX)).sum()) / max(len(sites), 1))
            retrieved_sites.append(int(sites.bincount(minlength=1).argmax()))
        rows = [
            _join_images(frames[site], maps[site], maps[retrieved])
            for site, retrieved in enumerate(retrieved_sites[:EXAMPLE_COUNT])
        ]
        frame_recall = float(np.mean(np.equal(retrieved_sites, range(len(queries)))))
        return Recall(np.array(site_recalls), frame_recall, np.vstack(rows))


def _join_images(*images: Tensor) -> Image:
    return np.hstack([cv2.resize(image.permute(1, 2, 0).cpu().numpy(), (EXAMPLE_PX, EXAMPLE_PX)) for image in images])
