"""The Lightning task that classifies the positions in one area."""

from typing import Any

import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn import functional

Batch = tuple[torch.Tensor, torch.Tensor]


class PositionTask(pl.LightningModule):
    """Trains `network` to classify windows by their position."""

    def __init__(self, network: nn.Module, learning_rate: float, weight_decay: float) -> None:
        super().__init__()
        self.network, self.learning_rate, self.weight_decay = network, learning_rate, weight_decay
        self.to(memory_format=torch.channels_last)

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        """Return the logits of `windows`, after standardising each channel to remove most changes of illumination."""
        std, mean = torch.std_mean(windows[:, ::5, ::5].float(), dim=(1, 2), keepdim=True)
        rows = windows.flatten(2).float()  # Whole rows, as broadcasting over three channels is slow.
        rows.sub_(mean[:, 0].tile(windows.shape[2])).div_(std[:, 0].tile(windows.shape[2]) + 1e-3)
        return self.network(rows.view_as(windows).permute(0, 3, 1, 2))

    def training_step(self, batch: Batch) -> torch.Tensor:
        loss = functional.cross_entropy(self(batch[0]), batch[1])
        self.log("train/loss", loss, prog_bar=True)
        return loss

    def test_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.log("accuracy", (self(batch[0]).argmax(1) == batch[1]).float().mean(), sync_dist=True)

    def configure_optimizers(self) -> Any:
        return torch.optim.Adam(self.parameters(), self.learning_rate, weight_decay=self.weight_decay, fused=True)
