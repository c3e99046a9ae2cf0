import torch

from geoloc.models.attention import regress_offsets


def test_regression_predicts_offsets_of_zero_weight_cells():
    torch.manual_seed(0)
    positions = 2 * torch.rand(1, 300, 2) - 1
    x, y = positions.unbind(-1)
    offsets = torch.stack([1 + 0.5 * y + x * y, x - y * y], -1)
    weights = (torch.arange(300) < 200).float()[None]
    noisy_offsets = torch.where(weights[..., None] > 0, offsets, 3 * torch.randn_like(offsets))
    predicted = regress_offsets(positions, noisy_offsets, weights[..., None])
    assert (predicted - offsets).norm(dim=-1).mean() < 0.05
