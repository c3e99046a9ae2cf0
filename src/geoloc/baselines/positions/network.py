"""A small classifier, built of residual, inception or dense blocks."""

import torch
from torch import nn
from torchvision.ops import Conv2dNormActivation

WIDTH = 32
STEM_PX = 10


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            Conv2dNormActivation(WIDTH, WIDTH, 3), Conv2dNormActivation(WIDTH, WIDTH, 3, activation_layer=None)
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return (features + self.branch(features)).relu()


class Inception(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        branch_width = WIDTH // 4
        convolutions = (
            nn.Sequential(
                Conv2dNormActivation(WIDTH, branch_width, 1),
                Conv2dNormActivation(branch_width, branch_width, kernel_size),
            )
            for kernel_size in (3, 5)
        )
        pooled = nn.Sequential(nn.MaxPool2d(3, 1, 1), Conv2dNormActivation(WIDTH, branch_width, 1))
        self.branches = nn.ModuleList([Conv2dNormActivation(WIDTH, branch_width, 1), *convolutions, pooled])

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return torch.cat([branch(features) for branch in self.branches], 1)


class Dense(nn.Module):
    def __init__(self, layers: int = 2, growth: int = 16) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Conv2dNormActivation(WIDTH + layer * growth, growth, 3) for layer in range(layers))
        self.transition = Conv2dNormActivation(WIDTH + layers * growth, WIDTH, 1)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            features = torch.cat([features, layer(features)], 1)
        return self.transition(features)


BLOCKS: dict[str, type[nn.Module]] = {"residual": Residual, "inception": Inception, "dense": Dense}


def build_classifier(block: str, window_px: int, class_count: int, dropout: float) -> nn.Module:
    """Return a classifier of `block` type. It has no global pooling, as neighbouring classes differ only by a shift."""
    features = WIDTH * (window_px // STEM_PX // 2) ** 2
    return nn.Sequential(
        Conv2dNormActivation(3, WIDTH, STEM_PX, stride=STEM_PX, padding=0),
        BLOCKS[block](),
        nn.MaxPool2d(2),
        BLOCKS[block](),
        nn.Flatten(),
        nn.BatchNorm1d(features),
        nn.Dropout(dropout),
        nn.Linear(features, class_count),
    )
