"""The square window of offsets that both stages of the matcher search."""

import torch


def compute_local_soft_argmax(probabilities: torch.Tensor, steps: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the weighted mean of `steps` over the 3 × 3 peak of `probabilities`, and that peak's total mass."""
    # Other modes are excluded, because they would bias the mean.
    is_adjacent = ((steps[:, None] - steps).abs().amax(2) <= 1).to(probabilities.dtype)
    probabilities = probabilities * is_adjacent[probabilities.argmax(-1)]
    total = probabilities.sum(-1)
    # This clamps, because the exporter would drop a tiny added epsilon.
    return probabilities @ steps / total[..., None].clamp_min(1e-12), total


def make_window_offsets(radius: int, device: torch.device) -> torch.Tensor:
    """Return the (x, y) offset of each element of a flattened window of radius `radius`."""
    steps = torch.arange(-radius, radius + 1, device=device).float()
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1).flatten(0, 1)
