"""Training the descriptor of the `ms_fpm` baseline."""

from pathlib import Path

import torch

from geoloc.baselines.networks import El2Net, extract_patches
from geoloc.training.pairs.sampling import PairBatch, transform_points
from geoloc.training.task import SCORE, Task

STEP_PX = 26
"""The spacing of an anchor's patches. They barely overlap, so each is a negative for the others."""
MARGIN = 1.4
"""The distance of two unrelated unit vectors."""
HARD_NEGATIVE_COUNT = 3


class MsFpmTask(Task):
    """Trains the patch descriptor on corresponding patches of anchors and positives."""

    def __init__(self, learning_rate: float, weight_decay: float) -> None:
        super().__init__(learning_rate, weight_decay)
        self.network = El2Net()
        self.to(memory_format=torch.channels_last)

    def training_step(self, pairs: PairBatch) -> torch.Tensor:
        """Return a contrastive loss with the hardest negatives of the batch."""
        distances = self._compute_distances(pairs)
        others = distances + MARGIN * torch.eye(len(distances), device=self.device)
        negatives = torch.cat([others, others.T]).topk(HARD_NEGATIVE_COUNT, largest=False).values
        loss = distances.diagonal().mean() + (MARGIN - negatives).relu().mean()
        self.log("train/loss", loss, prog_bar=True)
        return loss

    def validation_step(self, pairs: PairBatch) -> None:
        """Log the fraction of patches whose nearest neighbour in the batch is the corresponding one."""
        distances = self._compute_distances(pairs)
        is_correct = distances.diagonal() <= distances.amin(1)
        self.log(SCORE, is_correct.float().mean(), prog_bar=True, sync_dist=True, batch_size=len(is_correct))

    def _compute_distances(self, pairs: PairBatch) -> torch.Tensor:
        """Return the distances between anchor and positive patches, with the corresponding ones on the diagonal."""
        steps = torch.arange(STEP_PX - 1, pairs.anchor.shape[-1] - STEP_PX // 2, STEP_PX, device=self.device).float()
        points_px = torch.cartesian_prod(steps, steps).expand(len(pairs.anchor), -1, -1)
        with torch.autocast(self.device.type, enabled=False):
            truths_px = transform_points(pairs.anchor_to_positive, points_px[:, None])[:, 0]
        shared = _has_data(pairs.anchor_mask & pairs.on_site, points_px) & _has_data(pairs.positive_mask, truths_px)
        patches = [
            extract_patches(image, points[kept])
            for images, all_points in ((pairs.anchor, points_px), (pairs.positive, truths_px))
            for image, points, kept in zip(images, all_points, shared, strict=True)
        ]
        # The batch is padded to a constant size, because each new size recompiles the convolutions.
        stacked = torch.cat(patches)
        first, second = self.network(stacked[torch.arange(2 * shared.numel()) % len(stacked)])[: len(stacked)].chunk(2)
        with torch.autocast(self.device.type, enabled=False):
            return (2 - 2 * first @ second.T).clamp_min(1e-4).sqrt()

    def export_weights(self, directory: Path) -> Path:
        return self.network.save(directory)


def _has_data(masks: torch.Tensor, points_px: torch.Tensor) -> torch.Tensor:
    pixels = points_px.round().long()
    inside = pixels.clamp(0, masks.shape[-1] - 1)
    return (pixels == inside).all(-1) & masks[torch.arange(len(masks))[:, None], 0, inside[..., 1], inside[..., 0]]
