"""The Lightning task that trains the coarse stage of `loftr-aerial` and its match classifier."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional
from torch.utils.data import DataLoader

from geoloc.matching.correlation import SEARCH_RADIUS_CELLS, WINDOW_SIDE
from geoloc.models.coarse import CoarseStage
from geoloc.models.loftr_aerial import LoftrAerial
from geoloc.models.windows import compute_local_soft_argmax, make_window_offsets
from geoloc.training.matcher.mining import Example
from geoloc.training.task import SCORE, Task

Batch = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


class CoarseStageTask(Task):
    """Trains the coarse stage to align a view with the map, and to classify the pair as true or false."""

    def __init__(self, matcher: str | None, attention: bool, learning_rate: float, weight_decay: float) -> None:
        """Initialise the coarse stage randomly, and take the frozen fine stage from `matcher`."""
        super().__init__(learning_rate, weight_decay)
        self.network = LoftrAerial(attention)
        self.network.fine = LoftrAerial.load(matcher).fine.requires_grad_(False)

    def training_step(self, batch: Batch) -> torch.Tensor:
        pair_loss, cell_loss, _ = _compute_losses(self.network.coarse, batch)
        self.log_dict({"train/pair": pair_loss, "train/cell": cell_loss}, prog_bar=True)
        return pair_loss + cell_loss / 2

    def validation_step(self, batch: Batch) -> None:
        """Log the geometric mean of the probability that the classifier gives the true label."""
        pair_loss, _, accuracy = _compute_losses(self.network.coarse, batch)
        scores = {SCORE: (-pair_loss).exp(), "val/right_cell": accuracy}
        self.log_dict(scores, prog_bar=True, batch_size=len(batch[0]))

    def export_weights(self, directory: Path) -> Path:
        path = directory / "matcher.safetensors"
        self.network.save(path)
        return path


def _compute_losses(coarse: CoarseStage, batch: Batch) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return the pair loss, the cell loss, and the fraction of true cells that are predicted within half a cell."""
    volume, valid, offsets = batch
    logits, log_odds = coarse.compute_logits(volume, valid)
    true_pairs = offsets.isfinite().flatten(1).any(1)
    logits, offsets = logits[valid].float(), offsets[valid].nan_to_num(WINDOW_SIDE)
    steps = make_window_offsets(SEARCH_RADIUS_CELLS, volume.device)
    # The target is bilinear over the four nearest map cells, and the remainder goes to the "no match" class.
    bilinear_weights = (1 - (steps - offsets[:, None]).abs()).relu().prod(2)
    targets = torch.cat([bilinear_weights, (1 - bilinear_weights.sum(1, keepdim=True)).relu()], 1)
    with torch.no_grad():
        predicted, _ = compute_local_soft_argmax(logits.softmax(1)[:, :-1], steps)
        accuracy = ((predicted - offsets).norm(dim=1) < 0.5).sum() / bilinear_weights.sum().clamp_min(1)
    pair_loss = functional.binary_cross_entropy_with_logits(log_odds.float(), true_pairs.float())
    return pair_loss, functional.cross_entropy(logits, targets), accuracy


def make_example_loader(examples: Sequence[Example], batch_size: int, is_training: bool) -> DataLoader[Batch]:
    """Return a loader that batches `examples` of similar shape, to minimise the padding."""
    landscape = [
        _transpose_example(example) if example.valid.shape[0] > example.valid.shape[1] else example
        for example in examples
    ]
    landscape.sort(key=lambda example: example.valid.shape)
    batches = [landscape[start : start + batch_size] for start in range(0, len(landscape), batch_size)]
    collate = _collate_augmented if is_training else _collate_examples
    return DataLoader(batches, None, shuffle=is_training, collate_fn=collate)  # type: ignore[arg-type]


def _collate_augmented(examples: list[Example]) -> Batch:
    """Return a batch in which each example has a random one of the square's eight symmetries."""
    for _ in range(1 + int(torch.randint(2, ()))):
        examples = [
            _transpose_example(_flip_example(example) if torch.rand(()) < 0.5 else example) for example in examples
        ]
    return _collate_examples([_flip_example(example) if torch.rand(()) < 0.5 else example for example in examples])


def _collate_examples(examples: list[Example]) -> Batch:
    """Return the cost volumes, masks and offsets of `examples`, padded to a common shape."""
    rows, columns = (max(example.valid.shape[axis] for example in examples) for axis in (0, 1))
    volume = torch.zeros(len(examples), rows, columns, examples[0].volume.shape[2])
    valid, offsets = torch.zeros(volume.shape[:3], dtype=torch.bool), torch.full((*volume.shape[:3], 2), torch.nan)
    for index, example in enumerate(examples):
        for padded, array in zip((volume, valid, offsets), example, strict=True):
            padded[index, : array.shape[0], : array.shape[1]] = torch.from_numpy(array.copy())
    return volume, valid, offsets


_CHANNEL_INDICES = np.arange(2 * WINDOW_SIDE**2).reshape(2, WINDOW_SIDE, WINDOW_SIDE)


def _transpose_example(example: Example) -> Example:
    volume, valid, offsets = (array.swapaxes(0, 1) for array in example)
    return Example(volume.take(_CHANNEL_INDICES.swapaxes(1, 2).ravel(), 2), valid, offsets[..., ::-1])


def _flip_example(example: Example) -> Example:
    volume, valid, offsets = (array[::-1] for array in example)
    return Example(volume.take(_CHANNEL_INDICES[:, ::-1].ravel(), 2), valid, offsets * np.array([1, -1], np.float32))
