"""The base class of every network's training task: the optimiser, its schedule and the export of weights."""

import math
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from torch import nn

WARM_UP_FRACTION = 0.04
SCORE = "val/score"
"""The metric that each task logs. The weights with the highest value are kept."""


class Task(pl.LightningModule, ABC):
    """Trains with AdamW, a linear warm-up and a cosine decay."""

    def __init__(self, learning_rate: float, weight_decay: float) -> None:
        super().__init__()
        self.learning_rate, self.weight_decay = learning_rate, weight_decay

    @abstractmethod
    def export_weights(self, directory: Path) -> Path:
        """Write the weights for inference into `directory`, and return their path."""

    def get_learning_rates(self) -> dict[nn.Module, float]:
        """Return the peak learning rate of each trainable part."""
        return {self: self.learning_rate}

    def configure_optimizers(self) -> Any:
        groups = [
            {
                "params": [
                    tensor for tensor in module.parameters() if tensor.requires_grad and (tensor.ndim > 1) == is_matrix
                ],
                "lr": learning_rate,
                "weight_decay": self.weight_decay if is_matrix else 0,  # Biases and norms do not decay.
            }
            for module, learning_rate in self.get_learning_rates().items()
            for is_matrix in (True, False)
        ]
        optimiser = torch.optim.AdamW(groups, fused=True)
        step_count = max(self.trainer.estimated_stepping_batches, 1)

        def compute_rate_factor(step: int) -> float:
            warm_up = (step + 1) / (WARM_UP_FRACTION * step_count + 1)
            return min(warm_up, (1 + math.cos(math.pi * step / step_count)) / 2)

        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, compute_rate_factor)
        return [optimiser], [{"scheduler": schedule, "interval": "step"}]
