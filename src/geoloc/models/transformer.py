"""A vision transformer as the encoder's backbone."""

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from timm.layers import resample_abs_pos_embed
from timm.models.vision_transformer import checkpoint_filter_fn
from torch import nn
from torch.nn import functional

from geoloc.errors import GeolocError
from geoloc.index.cells import CELL_PX

WINDOW_CELLS = 16
DINOV2 = {f"facebook/dinov2-{size}": f"vit_{size}_patch14_dinov2" for size in ("small", "base", "large")}
"""Meta's own repositories, and timm's name for each architecture."""
_TIMM_NAMES = {
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.": "",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "attention.attention": "attn",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}


class TransformerBackbone(nn.Module):
    """A ViT that runs on fixed-size windows, upsampled so that one patch covers one cell.

    Memory is therefore linear in the image's area, frames and maps have the same context, and the graph accepts any
    image size.
    """

    def __init__(self, name: str, patch_px: int, pretrained: bool, block_count: int | None = None) -> None:
        """Keep the first `block_count` blocks of the model `name`, or by default two thirds of them."""
        super().__init__()
        self.input_px = WINDOW_CELLS * patch_px
        self.model = timm.create_model(
            DINOV2.get(name, name), pretrained and name not in DINOV2, img_size=self.input_px, num_classes=0
        )
        if pretrained and name in DINOV2:
            self.model.load_state_dict(checkpoint_filter_fn(_load_dinov2_tensors(name), self.model))
        # As in a CNN, the last layers are semantic and localise poorly.
        depth = len(self.model.blocks)
        block_count = 2 * depth // 3 if block_count is None else block_count
        if not 2 <= block_count <= depth:
            raise GeolocError(f"model.block_count is {block_count}; {name} allows 2 to {depth}")
        self.output_blocks = [block_count // 2 - 1, block_count - 1]
        self.model.prune_intermediate_layers(self.output_blocks)
        self.stage_ends = ["patch_embed", *(f"blocks.{index}" for index in range(len(self.model.blocks)))]

    def forward(self, pixels: torch.Tensor) -> list[torch.Tensor]:
        middle, last = self.compute_tokens(pixels)
        return [middle, functional.avg_pool2d(last, 2)]

    def compute_tokens(self, pixels: torch.Tensor) -> list[torch.Tensor]:
        """Return the tokens of the middle and the last block, each as (n, channels, h / 8, w / 8)."""
        batch_size, _, height, width = pixels.shape
        side_px = WINDOW_CELLS * CELL_PX
        row_count, column_count = (height + side_px - 1) // side_px, (width + side_px - 1) // side_px
        padded = functional.pad(pixels, (0, column_count * side_px - width, 0, row_count * side_px - height))
        windows = (
            padded.reshape(batch_size, 3, row_count, side_px, column_count, side_px)
            .permute(0, 2, 4, 1, 3, 5)
            .flatten(0, 2)
        )
        windows = functional.interpolate(windows, (self.input_px, self.input_px), mode="bilinear")
        return [
            tokens.unflatten(0, (batch_size, row_count, column_count))
            .permute(0, 3, 1, 4, 2, 5)
            .reshape(batch_size, -1, row_count * WINDOW_CELLS, column_count * WINDOW_CELLS)[
                ..., : height // CELL_PX, : width // CELL_PX
            ]
            for tokens in self.model.forward_intermediates(
                windows, self.output_blocks, norm=True, intermediates_only=True
            )
        ]


def _load_dinov2_tensors(repository: str) -> dict[str, torch.Tensor]:
    """Return the tensors of the Hugging Face `repository` under timm's names, with fused query, key and value."""
    tensors = {}
    for name, tensor in load_file(hf_hub_download(repository, "model.safetensors")).items():
        for hub_name, timm_name in _TIMM_NAMES.items():
            name = name.replace(hub_name, timm_name)
        tensors[name] = tensor
    for name in [name for name in tensors if ".query." in name]:
        parts = [tensors.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        tensors[name.replace("query", "qkv")] = torch.cat(parts)
    # DINOv2 was trained with position embeddings resampled without the antialiasing that timm would add.
    tensors["pos_embed"] = resample_abs_pos_embed(tensors["pos_embed"], [WINDOW_CELLS] * 2, antialias=False)
    return tensors
