"""The coarse stage of `loftr-aerial`: from a cost volume to each cell's match and to the pair's log-odds."""

import torch
from torch import nn
from torch.nn import functional

from geoloc.index.cells import CELL_PX
from geoloc.matching.correlation import SEARCH_RADIUS_CELLS, WINDOW_SIDE
from geoloc.models.attention import GeometricAttention
from geoloc.models.windows import compute_local_soft_argmax, make_window_offsets

WIDTH, POOLED_CHANNELS = 32, 8
TEMPERATURE = 0.2


class CoarseStage(nn.Module):
    """Cost volume aggregation, with convolutions for local consistency and attention for global consistency."""

    def __init__(self, attention: bool = True) -> None:
        super().__init__()
        self.entry = nn.Sequential(nn.Linear(3 * WINDOW_SIDE**2, WIDTH), nn.ReLU())
        self.before, self.after = (nn.Conv2d(WIDTH, WIDTH, 3, padding=step, dilation=step) for step in (1, 2))
        self.attention = GeometricAttention(WIDTH) if attention else None
        self.steps, self.support = nn.Linear(WIDTH, WINDOW_SIDE**2 + 1), nn.Linear(WIDTH, POOLED_CHANNELS - 2)
        self.judge = nn.Sequential(nn.Linear(2 * POOLED_CHANNELS + 1, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))
        self.direct = nn.Linear(2 * POOLED_CHANNELS + 1, 1)
        # Zero outputs make training start from the encoder's own matches, and from log-odds of 0.
        for output_layer in (self.steps, self.judge[-1], self.direct):
            for parameter in output_layer.parameters():
                nn.init.zeros_(parameter)

    def compute_logits(self, volume: torch.Tensor, valid: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each cell's logits (one for each offset, then "no match") and each pair's log-odds.

        `volume` is (n, rows, columns, channels), and `valid` is (n, rows, columns).
        """
        valid = valid[..., None].to(volume.dtype)
        # A change of season lowers every cosine, so normalise by the mean of the best ones.
        mean_best_cosine = (volume[..., : WINDOW_SIDE**2].amax(-1, keepdim=True) * valid).sum((1, 2), keepdim=True)
        cosines, deficits = (volume * (valid.sum((1, 2), keepdim=True) / (mean_best_cosine + 1e-3))).chunk(2, -1)
        mutual = [3 * (deficits / temperature).exp() for temperature in (TEMPERATURE, TEMPERATURE / 8)]
        cells = self.entry(torch.cat([cosines, *mutual], -1)) * valid
        cells = cells + _apply_convolution(self.before, cells) * valid
        positions = _compute_cell_positions(valid)
        base_logits = functional.pad(cosines + deficits / 2, (0, 1), value=0.6) / TEMPERATURE
        if self.attention:
            update, prior_logits = self.attention(cells, base_logits, [cosines, *mutual], positions, valid)
            cells, base_logits = cells + update, base_logits + prior_logits
        cells = cells + _apply_convolution(self.after, cells)
        logits = base_logits + self.steps(cells)
        # Mutual nearest neighbours that agree with the aggregated prediction are the strongest evidence.
        mutual_support = (logits[..., :-1].softmax(-1).detach() * mutual[1]).sum(-1, keepdim=True)
        support = torch.cat(
            [functional.softplus(self.support(cells)).square(), mutual_support, mutual_support.sqrt()], -1
        )
        pooled = _pool_moments(support * valid, positions, valid)
        return logits, (self.judge(pooled) + self.direct(pooled))[:, 0]

    def forward(self, volume: torch.Tensor, valid: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return each cell's offset in pixels, the probability that it is correct, and each pair's log-odds."""
        logits, log_odds = self.compute_logits(volume, valid)
        offsets, probabilities = compute_local_soft_argmax(
            logits.softmax(-1)[..., :-1], make_window_offsets(SEARCH_RADIUS_CELLS, volume.device)
        )
        return offsets * CELL_PX, probabilities, log_odds


def _apply_convolution(layer: nn.Module, cells: torch.Tensor) -> torch.Tensor:
    return layer(cells.permute(0, 3, 1, 2)).relu().permute(0, 2, 3, 1)


def _compute_cell_positions(valid: torch.Tensor) -> torch.Tensor:
    """Return each cell's (x, y) relative to the centroid of the `valid` cells, in units of ten cells."""
    positions = torch.cat([torch.ones_like(valid).cumsum(axis) for axis in (2, 1)], -1) / 10
    return positions - (positions * valid).sum((1, 2), keepdim=True) / (valid.sum((1, 2), keepdim=True) + 1e-3)


def _pool_moments(support: torch.Tensor, positions: torch.Tensor, valid: torch.Tensor) -> torch.Tensor:
    """Return the log density and log spatial spread of each channel of `support`, and the log of the cell count."""
    x, y = positions.flatten(1, 2).unbind(-1)
    sums = torch.stack([torch.ones_like(x), x, y, x * x, y * y, x * y], 1) @ support.flatten(1, 2)
    mass = sums[:, 0] + 1
    _, x, y, xx, yy, xy = (sums / mass[:, None]).unbind(1)
    determinant = (xx - x * x) * (yy - y * y) - (xy - x * y).square()
    cell_count = valid.sum((1, 2)) + 1
    return torch.cat([2 * (mass / cell_count).log(), (determinant.relu() + 1e-3).log() / 2, cell_count.log() - 5.5], 1)
