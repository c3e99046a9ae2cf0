"""The network that rechecks close cases. It keeps the colour and brightness that `Encoder` normalises away."""

from pathlib import Path

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn
from torch.nn import functional

from geoloc.errors import GeolocError
from geoloc.models.encoder import Encoder
from geoloc.models.transformer import TransformerBackbone
from geoloc.runtime.weights import PRETRAINED_SECOND_ENCODER


class SecondEncoder(Encoder):
    """A vision transformer whose last tokens are the embeddings.

    Contrast normalisation or a learnt head would make it repeat the errors of `Encoder`.
    """

    file_name = PRETRAINED_SECOND_ENCODER.name
    trunk: TransformerBackbone

    def __init__(self, backbone: str, pretrained: bool = False, block_count: int | None = None) -> None:
        super().__init__(backbone, None, pretrained, block_count)
        if not isinstance(self.trunk, TransformerBackbone):
            raise GeolocError(f"model.backbone is {backbone}; the second encoder needs a vision transformer")
        self.dimensions = self.trunk.model.embed_dim
        # The pretrained scales of this layer suit the full model's last block.
        self.trunk.model.norm = nn.LayerNorm(self.dimensions, elementwise_affine=False)

    def forward(self, images: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
        """Return unit embeddings (n, dimensions, h / 8, w / 8). Pixels outside `masks` get their image's mean."""
        images, weights = images.float() / 255, masks.float()
        image_mean = (images * weights).sum((2, 3), keepdim=True) / weights.sum((2, 3), keepdim=True).clamp_min(1)
        mean, std = (
            images.new_tensor(values)[:, None, None] for values in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        )
        _, tokens = self.trunk.compute_tokens((torch.where(masks, images, image_mean) - mean) / std)
        return functional.normalize(tokens.float())

    def save(self, path: Path) -> None:
        """Write the tensors and the ONNX graph to `path`. Aligned images need no steerers."""
        self.to_weights(path).write(path)
