"""The Lightning task that trains the fine stage of `loftr-aerial`."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from geoloc.index.cells import CELL_PX
from geoloc.matching.loftr_aerial import FINE_PX, compute_fine_anchor_px
from geoloc.models.fine import FINE_RADIUS, FineStage, compute_fine_logits, compute_fine_offsets_px
from geoloc.models.loftr_aerial import LoftrAerial
from geoloc.training.pairs.cells import find_shared_cells
from geoloc.training.pairs.sampling import PairBatch, transform_points
from geoloc.training.task import SCORE, Task

MAX_COARSE_ERROR_PX = 3.0
"""The fine stage starts from the true position plus uniform noise of this size, as it does after a coarse match."""
MAX_FINE_ERROR_PX = 1.0


class FineStageTask(Task):
    """Trains the fine stage to find each shared cell of an anchor in its positive."""

    def __init__(self, matcher: str | None, restart: bool, learning_rate: float, weight_decay: float) -> None:
        """`matcher` gives the coarse stage, which is frozen, and the initial fine stage unless `restart` is set."""
        super().__init__(learning_rate, weight_decay)
        self.network = LoftrAerial.load(matcher).train()
        if restart:
            self.network.fine = FineStage()
        self.network.coarse.requires_grad_(False)
        self.to(memory_format=torch.channels_last)

    def training_step(self, pairs: PairBatch) -> Tensor:
        logits, expected_px, _ = self._match_cells(pairs, None)
        # The cross-entropy with a bilinear target, since the true offset lies between four positions of the window.
        grid = (expected_px / (FINE_PX * FINE_RADIUS))[:, None, None]
        log_probabilities = logits.flatten(1).log_softmax(1).view_as(logits)[:, None]
        loss = -functional.grid_sample(log_probabilities, grid, padding_mode="border", align_corners=True).mean()
        self.log("train/loss", loss, prog_bar=True)
        return loss

    def validation_step(self, pairs: PairBatch) -> None:
        """Log the fraction of cells that end within `MAX_FINE_ERROR_PX` of their true position."""
        logits, expected_px, coarse_px = self._match_cells(pairs, torch.Generator().manual_seed(0))
        is_correct = (compute_fine_offsets_px(logits, coarse_px)[0] - expected_px).norm(dim=1) < MAX_FINE_ERROR_PX
        self.log(SCORE, is_correct.float().mean(), prog_bar=True, sync_dist=True, batch_size=len(is_correct))

    def export_weights(self, directory: Path) -> Path:
        path = directory / "matcher.safetensors"
        self.network.save(path)
        return path

    def _match_cells(self, pairs: PairBatch, generator: torch.Generator | None) -> tuple[Tensor, Tensor, Tensor]:
        """Return each shared cell's logits, its true offset, and the noisy coarse offset that it starts from."""
        shared = find_shared_cells(pairs)[1].nonzero()
        pair_indices, view_cells = shared[:, 0], shared[:, 1:].flip(1)
        in_view_px = compute_fine_anchor_px(view_cells)[:, None, None]
        in_patch_px = transform_points(pairs.anchor_to_positive[pair_indices], in_view_px)[:, 0, 0]
        noise_px = MAX_COARSE_ERROR_PX * (2 * torch.rand(in_patch_px.shape, generator=generator).to(in_patch_px) - 1)
        patch_cells = ((in_patch_px + noise_px) / CELL_PX).floor().long()
        view = self.network.fine.compute_anchor_features(pairs.anchor, pairs.anchor_mask)
        patch = self.network.fine.compute_features(pairs.positive, pairs.positive_mask)
        expected_px = in_patch_px - compute_fine_anchor_px(patch_cells)
        return (
            compute_fine_logits(view, patch, pair_indices, view_cells, patch_cells),
            expected_px,
            expected_px + noise_px,
        )
