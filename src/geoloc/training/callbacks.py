"""Lightning callbacks that export the best weights and log the throughput."""

import logging
import math
import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import ModelCheckpoint

from geoloc.training.pairs.datamodule import PairDataModule
from geoloc.training.run_directory import CHECKPOINT_NAME
from geoloc.training.task import SCORE

log = logging.getLogger(__name__)


def make_checkpoint_callback(directory: Path) -> ModelCheckpoint:
    """Return a callback that replaces the checkpoint in `directory` after each epoch."""
    return ModelCheckpoint(directory, Path(CHECKPOINT_NAME).stem, enable_version_counter=False)


class BestWeightsExporter(pl.Callback):
    """Exports after each validation that is the best so far, so that a killed run still leaves weights."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.initial_score: float | None = None
        self.best_score, self.best_step = -math.inf, 0
        self.path: Path | None = None

    def on_validation_end(self, trainer: pl.Trainer, task: Any) -> None:
        score = float(trainer.callback_metrics[SCORE])
        if self.initial_score is None:
            self.initial_score = score
        if score >= self.best_score:
            self.best_score, self.best_step = score, trainer.global_step
            if trainer.is_global_zero:
                self.path = task.export_weights(self.directory)

    def describe_gain(self) -> str:
        """Return a sentence that compares the best validation score with the initial one."""
        initial_score = self.initial_score or 0
        start = f"The validation score was {initial_score:.1%} before the first step"
        if not self.best_step:
            return f"{start}, and no step improved on it. The weights in {self.path} are those that the run began with"
        best = f"{self.best_score:.1%} after step {self.best_step}"
        gain = f"a gain of {100 * (self.best_score - initial_score):.1f} points"
        return f"{start} and {best}: {gain}. Those weights are in {self.path}"

    def state_dict(self) -> dict[str, Any]:
        return {"scores": [self.initial_score, self.best_score], "best_step": self.best_step, "path": str(self.path)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.initial_score, self.best_score = state["scores"]
        self.best_step, self.path = state["best_step"], Path(state["path"])


class ThroughputLogger(pl.Callback):
    """Logs each epoch's pairs per second, and the fraction of its time that was spent waiting for data."""

    def __init__(self, data: PairDataModule) -> None:
        self._data, self._start_s = data, 0.0

    def on_train_epoch_start(self, trainer: pl.Trainer, task: pl.LightningModule) -> None:
        self._start_s, self._data.wait_s = time.perf_counter(), 0.0

    def on_train_batch_end(self, trainer: pl.Trainer, task: pl.LightningModule, *_: Any) -> None:
        if trainer.is_last_batch:  # The epoch's own hook runs after the validation.
            elapsed_s = time.perf_counter() - self._start_s
            pairs_per_s = trainer.num_training_batches * self._data.settings.batch_size * trainer.world_size / elapsed_s
            wait_fraction = self._data.wait_s / elapsed_s
            for logger in trainer.loggers:
                metrics = {"train/pairs_per_s": pairs_per_s, "train/data_wait_fraction": wait_fraction}
                logger.log_metrics(metrics, trainer.global_step)
            message = "Epoch %d: %.1f pairs/s, with %.0f %% of the time spent waiting for data"
            log.info(message, trainer.current_epoch, pairs_per_s, 100 * wait_fraction)
