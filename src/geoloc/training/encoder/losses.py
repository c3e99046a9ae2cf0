"""The encoder's losses. Each takes a batch of pairs, the embeddings of both sides, and the index of the batch."""

from collections import deque
from typing import Literal

import torch
from pytorch_metric_learning import distances, losses, miners, reducers
from torch import Tensor, nn
from torch.nn import functional

from geoloc.training.pairs.cells import (
    LATTICES,
    CellPairs,
    find_shared_cells,
    is_first_of_site,
    sample_maps,
    split_into_lattices,
)
from geoloc.training.pairs.datamodule import GROUP_BATCHES
from geoloc.training.pairs.sampling import PairBatch

MASKED_LOGIT = -1e4
LOGIT_DTYPES = {"cuda": torch.bfloat16}
"""InfoNCE's logits dominate a GPU's memory traffic. In float16, a large batch's gradients underflow."""


class TripletLoss(nn.Module):
    """The triplet margin loss of each cell, with a negative that is mined from the batch."""

    def __init__(self, margin: float, mining: Literal["hard", "semihard"]) -> None:
        """With `mining="semihard"`, the negative is the hardest one that is still farther than the positive."""
        super().__init__()
        cosine = distances.DotProductSimilarity(normalize_embeddings=False)
        self.miner = miners.BatchEasyHardMiner(pos_strategy="easy", neg_strategy=mining, distance=cosine)
        self.loss = losses.TripletMarginLoss(margin, distance=cosine, reducer=reducers.MeanReducer())

    def forward(self, pairs: PairBatch, anchors: Tensor, positives: Tensor, batch_index: int) -> Tensor:
        return torch.stack(list(map(self._compute_loss, split_into_lattices(pairs, anchors, positives)))).mean()

    def _compute_loss(self, cells: CellPairs) -> Tensor:
        anchors, positives = cells.anchors[cells.valid], cells.positives[cells.valid]
        labels = torch.arange(len(anchors), device=anchors.device)
        anchor_rows, positive_rows, _, negative_rows = self.miner(anchors, labels, ref_emb=positives, ref_labels=labels)
        return self.loss(anchors, indices_tuple=(anchor_rows, positive_rows, negative_rows), ref_emb=positives)


class InfoNceLoss(nn.Module):
    """The cross-entropy of each cell's positive among all cells of the batch, in both directions."""

    def __init__(self, temperature: float, memory_batches: int = 0) -> None:
        """Each of the last `memory_batches` batches adds its hardest negative from another site."""
        super().__init__()
        self.temperature = temperature
        self._memory: deque[CellPairs] = deque(maxlen=memory_batches)

    def forward(self, pairs: PairBatch, anchors: Tensor, positives: Tensor, batch_index: int) -> Tensor:
        lattices = split_into_lattices(pairs, anchors, positives)
        loss = torch.stack(list(map(self._compute_loss, lattices))).mean()
        if self._memory.maxlen:
            self._memory.append(CellPairs(*(column.detach() for column in lattices[0])))
        return loss

    def _compute_loss(self, cells: CellPairs) -> Tensor:
        dtype = LOGIT_DTYPES.get(cells.anchors.device.type, torch.float32)
        anchors, positives = cells.anchors / self.temperature, cells.positives
        mask = torch.where(cells.valid, 0.0, MASKED_LOGIT)
        forward, backward = (
            ((queries.to(dtype) @ keys.to(dtype).T).float() + mask).logsumexp(1)
            for queries, keys in ((anchors, positives), (positives, anchors))
        )
        for earlier in self._memory:
            forward = forward.logaddexp(_mine_negatives(cells, earlier) / self.temperature)
        cross_entropy = (forward + backward) / 2 - (anchors * positives).sum(1)
        return (cross_entropy * cells.valid).sum() / cells.valid.sum().clamp_min(1)


class PlaceLoss(nn.Module):
    """Classification with CosFace's margin, in which a class is one cell of ground at one heading and scale.

    A class is seen too seldom to learn a centre by gradient descent, so its centre is the mean of its other views.
    """

    def __init__(self, margin: float, temperature: float, visits: int) -> None:
        """The data module must repeat each positive `visits` times."""
        super().__init__()
        self.margin, self.temperature, self.period = margin, temperature, GROUP_BATCHES * visits
        self._class_sums: dict[int, Tensor] = {}

    def forward(self, pairs: PairBatch, anchors: Tensor, positives: Tensor, batch_index: int) -> Tensor:
        in_anchor_px, shared = find_shared_cells(_swap_sides(pairs))
        anchors = functional.normalize(sample_maps(anchors, in_anchor_px, pairs.anchor.shape[-1]), dim=-1)
        positives = positives.permute(0, 2, 3, 1)
        visit, slot = divmod(batch_index % self.period, GROUP_BATCHES)
        earlier_sums = self._class_sums[slot] if visit else torch.zeros_like(positives)
        self._class_sums[slot] = earlier_sums + (anchors + positives).detach() * shared[..., None]
        valid, terms = shared & is_first_of_site(pairs), []
        for lattice in LATTICES:
            anchor, positive, earlier = (cells[lattice][valid[lattice]] for cells in (anchors, positives, earlier_sums))
            terms += [
                self._classify_views(anchor, earlier + positive),
                self._classify_views(positive, earlier + anchor),
            ]
        return torch.stack(terms).mean()

    def _classify_views(self, views: Tensor, class_sums: Tensor) -> Tensor:
        labels = torch.arange(len(views), device=views.device)
        cosines = views @ functional.normalize(class_sums, dim=1).T - self.margin * (labels[:, None] == labels)
        return functional.cross_entropy(cosines / self.temperature, labels)


def _mine_negatives(cells: CellPairs, earlier: CellPairs) -> Tensor:
    """Return each anchor's cosine with its nearest positive in `earlier`, or -1 where that is of its own site."""
    nearest = (cells.anchors.detach() @ (earlier.positives * earlier.valid[:, None]).T).argmax(1)
    return torch.where(earlier.sites[nearest] == cells.sites, -1, (cells.anchors * earlier.positives[nearest]).sum(1))


def _swap_sides(pairs: PairBatch) -> PairBatch:
    return pairs._replace(
        anchor=pairs.positive,
        anchor_mask=pairs.positive_mask,
        on_site=pairs.positive_mask,
        positive=pairs.anchor,
        positive_mask=pairs.anchor_mask & pairs.on_site,
        anchor_to_positive=torch.linalg.inv(pairs.anchor_to_positive),
    )
