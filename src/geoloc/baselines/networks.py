"""Method D's two networks."""

from pathlib import Path
from typing import ClassVar, Self

import torch
from torch import nn
from torch.nn import functional

from geoloc.index.cells import CELL_PX, sample_mask_at_cells
from geoloc.models.contrast import CONTRAST_FLOOR, normalise_contrast
from geoloc.models.weights import load_tensors, save_weights
from geoloc.runtime.weights import read_weights

PRETRAINED_DIRECTORY = Path(__file__).parent / "shipped"
PATCH_PX = 32
TEMPLATE_PX = 96
OVERHANG_CELLS = 3
"""The distance by which a template may extend beyond the edge of the search image."""


class BaselineNetwork(nn.Module):
    """A network whose weights file has the header kind `kind`."""

    kind: ClassVar[str]

    def save(self, directory: Path) -> Path:
        """Write the weights to `directory`, and return the path of the file."""
        path = directory / f"{self.kind}.safetensors"
        save_weights(path, self.kind, {}, self)
        return path

    @classmethod
    def load(cls, path: Path | None) -> Self:
        """Return the network with the weights at `path`, or with the pretrained weights if that is `None`."""
        return load_tensors(cls(), read_weights(path or PRETRAINED_DIRECTORY / f"{cls.kind}.safetensors", cls.kind))


class El2Net(BaselineNetwork):
    """L2-Net at half its width, with a convolution block added at the coarsest scale."""

    kind = "ms_fpm"

    def __init__(self) -> None:
        super().__init__()
        blocks = [(3, 16, 1), (16, 32, 2), (32, 32, 1), (32, 64, 2), (64, 64, 1), (64, 64, 1)]
        self.layers = nn.Sequential(
            *(
                layer
                for in_channels, out_channels, stride in blocks
                for layer in _build_block(in_channels, out_channels, 3, stride)
            ),
            nn.Flatten(),
            nn.Linear(64 * (PATCH_PX // 4) ** 2, 128, bias=False),
            nn.BatchNorm1d(128, affine=False),
        )

    def forward(self, patches: torch.Tensor) -> torch.Tensor:
        """Return the unit descriptors of (n, 3, 32, 32) `patches` with values in 0-255."""
        centred = patches.float() - patches.float().mean((2, 3), keepdim=True)
        scaled = centred * (centred.square().mean((1, 2, 3), keepdim=True) + CONTRAST_FLOOR**2).rsqrt()
        dtype = next(self.parameters()).dtype
        return functional.normalize(self.layers(scaled.to(dtype, memory_format=torch.channels_last)).float())


def extract_patches(image: torch.Tensor, points_px: torch.Tensor) -> torch.Tensor:
    """Return the patches of the (3, h, w) `image` that are centred on `points_px`. The border is replicated."""
    indices = points_px.round().long()[..., None] + torch.arange(PATCH_PX, device=image.device) - PATCH_PX // 2
    columns, rows = indices[:, 0].clamp(0, image.shape[2] - 1), indices[:, 1].clamp(0, image.shape[1] - 1)
    return image.permute(1, 2, 0)[rows[:, :, None], columns[:, None]].permute(0, 3, 1, 2)


class SiameseAlexNet(BaselineNetwork):
    """AlexNet's five convolutions, narrowed and at stride 8, with ECA, a classifier and a box regressor."""

    kind = "im_tl"
    dimensions = 64

    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            *_build_block(3, 32, 8, 4),
            *_build_block(32, 64, 5),
            nn.MaxPool2d(2),
            *_build_block(64, 96, 3),
            *_build_block(96, 96, 3),
            *_build_block(96, self.dimensions, 3)[:-1],
        )
        self.eca = nn.Conv1d(1, 1, 3, padding=1, bias=False)
        self.classification = nn.Conv2d(1, 1, 1, bias=False)
        nn.init.constant_(self.classification.weight, 20)  # Correlations lie within ±1, too narrow for logits.
        self.regression = nn.Sequential(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 4, 1))

    def forward(self, images: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
        """Return unit features of shape (n, 64, h / 8, w / 8), which are zero outside `masks`."""
        features = self.trunk(normalise_contrast(images, masks).contiguous(memory_format=torch.channels_last))
        attention = self.eca(features.mean((2, 3))[:, None]).sigmoid()[:, 0, :, None, None]
        return functional.normalize((features * attention).float()) * sample_mask_at_cells(masks)

    def regress_boxes_px(self, correlations: torch.Tensor, template_px: int) -> torch.Tensor:
        """Return the (x, y, width, height) box regressed at each position of (n, 1, rows, columns) `correlations`."""
        offsets = self.regression(self.classification(correlations) / 4).float().permute(0, 2, 3, 1)
        centres_px = compute_template_centres_px(correlations, template_px) + CELL_PX * offsets[..., :2]
        return torch.cat([centres_px, template_px * (offsets[..., 2:] / 8).exp()], -1)


def correlate_templates(templates: torch.Tensor, search_features: torch.Tensor) -> torch.Tensor:
    """Return (images, templates, rows, columns): the mean cosine similarity of each template at each position."""
    cell_counts = templates.square().sum((1, 2, 3), keepdim=True).clamp_min(1)
    return functional.conv2d(search_features, templates / cell_counts, padding=OVERHANG_CELLS).float()


def compute_template_centres_px(correlations: torch.Tensor, template_px: int) -> torch.Tensor:
    """Return (rows, columns, 2): the position of the template's centre for each element of `correlations`."""
    rows, columns = (torch.arange(count, device=correlations.device) for count in correlations.shape[-2:])
    cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
    return (cells - OVERHANG_CELLS) * CELL_PX + (template_px - 1) / 2


def _build_block(in_channels: int, out_channels: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    """Return a convolution, its batch normalisation and a ReLU."""
    convolution = nn.Conv2d(in_channels, out_channels, kernel, stride, (kernel - stride + 1) // 2, bias=False)
    return [convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]
