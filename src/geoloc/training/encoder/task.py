"""The Lightning task that trains the encoder."""

from pathlib import Path

import torch
from pytorch_lightning.loggers import WandbLogger
from torch import Tensor, nn

from geoloc.models.encoder import Encoder
from geoloc.training.encoder.freezing import freeze_stages
from geoloc.training.encoder.recall import Gallery
from geoloc.training.encoder.steering import build_target_steerers
from geoloc.training.pairs.sampling import PairBatch
from geoloc.training.task import SCORE, Task


class EncoderTask(Task):
    """Trains `model` so that the cells of an anchor and of its positive that show the same ground are similar."""

    def __init__(
        self,
        model: Encoder,
        loss: nn.Module,
        learning_rate: float,
        weight_decay: float,
        trunk_rate: float,
        frozen_stages: int = 0,
        compile: bool = False,
    ) -> None:
        """The backbone learns at `trunk_rate` times `learning_rate`. `compile` uses `torch.compile` on a GPU."""
        super().__init__(learning_rate, weight_decay)
        self.encoder, self.loss, self.trunk_rate = model.train(), loss, trunk_rate
        freeze_stages(self.encoder.trunk, frozen_stages)
        self.encoder.to(memory_format=torch.channels_last)
        self.gallery = Gallery()
        self.steerers = nn.Buffer(build_target_steerers(model.dimensions), persistent=False)
        self._compiled_loss = torch.compile(self._compute_loss, dynamic=False) if compile else None

    def get_learning_rates(self) -> dict[nn.Module, float]:
        return {self.encoder.trunk: self.trunk_rate * self.learning_rate, self.encoder.head: self.learning_rate}

    def training_step(self, pairs: PairBatch, batch_idx: int = 0) -> Tensor:
        compute_loss = self._compiled_loss if self._compiled_loss and self.on_gpu else self._compute_loss
        # Compiled code is specialised on each value of an integer, so it gets only what the loss depends on.
        loss = compute_loss(pairs, batch_idx % getattr(self.loss, "period", 1))
        self.log("train/loss", loss, prog_bar=True)
        return loss

    def validation_step(self, pairs: PairBatch) -> None:
        self.gallery.add_batch(pairs, *self._embed_pairs(pairs))

    def on_validation_epoch_end(self) -> None:
        with torch.autocast(self.device.type, enabled=False):
            recall = self.gallery.compute_recall()
        self.gallery = Gallery()
        self.log_dict(
            {SCORE: recall.cell_recall, "val/frame_recall": recall.frame_recall}, prog_bar=True, sync_dist=True
        )
        for logger in self.loggers:
            if isinstance(logger, WandbLogger):
                logger.log_image("val/retrievals", [recall.examples], caption=["frame, true site, retrieved site"])

    def export_weights(self, directory: Path) -> Path:
        path = directory / self.encoder.file_name
        self.encoder.save(path)
        return path

    def _embed_pairs(self, pairs: PairBatch) -> tuple[Tensor, Tensor]:
        return self.encoder(pairs.anchor, pairs.anchor_mask), self.encoder(pairs.positive, pairs.positive_mask)

    def _compute_loss(self, pairs: PairBatch, batch_index: int) -> Tensor:
        anchors, positives = self._embed_pairs(pairs)
        with torch.autocast(self.device.type, enabled=False):
            steered = torch.einsum("nchw,ncd->ndhw", anchors.float(), self.steerers[pairs.steerer_index])
            return self.loss(pairs, steered, positives, batch_index)
