"""Global attention that makes the matches of a view's cells consistent with one smooth warp."""

import torch
from torch import nn
from torch.nn import functional

from geoloc.matching.correlation import SEARCH_RADIUS_CELLS, WINDOW_SIDE
from geoloc.models.windows import compute_local_soft_argmax, make_window_offsets

SIGMAS_CELLS = (2.0, 0.7)
"""The standard deviation of the Gaussian prior around the predicted offset, after each of two passes."""
RIDGE = 0.3
"""The ridge regulariser, equivalent to this many confident cells with zero offset. It stabilises sparse views."""
NEWTON_STEPS = 10
"""Enough iterations for a condition number of several hundred."""


class GeometricAttention(nn.Module):
    """Attention that predicts each cell's offset from the other cells' offsets, as a prior on its match.

    `heed` learns each cell's weight in the regression, and `pull` learns the strength of the prior.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.steps, self.update = nn.Linear(width, WINDOW_SIDE**2 + 1), nn.Linear(4, width)
        self.heed, self.pull = nn.Linear(width, 1), nn.Linear(width, 1)
        for parameter in self.steps.parameters():
            nn.init.zeros_(parameter)

    def forward(
        self,
        cells: torch.Tensor,
        logits: torch.Tensor,
        similarities: list[torch.Tensor],
        positions: torch.Tensor,
        valid: torch.Tensor,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the residuals for `cells` and for `logits`. All tensors are (n, rows, columns, channels)."""
        probabilities = (logits + self.steps(cells)).softmax(-1)[..., :-1] * valid
        variances = (positions.square() * valid).sum((1, 2), keepdim=True) / (valid.sum((1, 2), keepdim=True) + 1)
        positions, attention_weights = positions * (3 * variances + 1e-2).rsqrt(), self.heed(cells).sigmoid()
        steps, spatial_prior = make_window_offsets(SEARCH_RADIUS_CELLS, cells.device), torch.ones_like(valid)
        for sigma in SIGMAS_CELLS:
            cell_offsets, confidences = compute_local_soft_argmax(probabilities * spatial_prior, steps)
            offsets = regress_offsets(
                *(
                    tensor.flatten(1, 2)
                    for tensor in (positions, cell_offsets, attention_weights * confidences[..., None].square())
                )
            )
            squared_distances = offsets.square().sum(-1, keepdim=True) - 2 * offsets @ steps.T + steps.square().sum(1)
            spatial_prior = (squared_distances / (-2 * sigma**2)).exp().view_as(probabilities)
        update = self.update(
            torch.stack([(tensor * spatial_prior).sum(-1) for tensor in (*similarities, 3 * probabilities)], -1)
        )
        return update * valid, functional.pad(spatial_prior, (0, 1)) * (4 + 4 * self.pull(cells + update))


def regress_offsets(positions: torch.Tensor, offsets: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Return each cell's offset as predicted by a weighted least-squares fit to `offsets`.

    This is linear attention, as in LoFTR, normalised by the covariance of the keys. Keys and queries are the quadratic
    monomials of `positions`, which approximate a homography, and the values are `offsets`. All tensors are (n, cells,
    channels), and `positions` lie within about ±1.
    """
    x, y = positions.unbind(-1)
    keys = torch.stack([torch.ones_like(x), x, y, x * x - 1 / 3, x * y, y * y - 1 / 3], -1)
    weighted = (keys * weights).transpose(1, 2)
    with torch.autocast(keys.device.type, enabled=False):  # Half precision cannot invert a matrix.
        return keys @ (_invert_matrix(weighted @ keys) @ (weighted @ offsets.float()))


def _invert_matrix(matrix: torch.Tensor) -> torch.Tensor:
    """Return the inverse of `matrix` plus `RIDGE`, by Newton-Schulz iteration. ONNX has no matrix inverse."""
    identity = torch.eye(matrix.shape[-1], device=matrix.device)
    matrix = matrix + RIDGE * identity
    inverse = identity / matrix.abs().sum(2, keepdim=True).amax(1, keepdim=True).detach()
    for _ in range(NEWTON_STEPS):
        inverse = inverse @ (2 * identity - matrix @ inverse)
    return inverse
