"""Runs matcher weights of format 1: attention on an encoder's embeddings, then a fine stage, in a frozen graph.

The graph, which is exported as `matcher.onnx`, takes `view`, `view_mask` and `view_embeddings`, and the same for
`patch`. Embeddings are (1, H / 8, W / 8, 128), whitened and then rotated by `Whitening.to_encoder_axes`. For each cell
of the view it returns `in_view` and `in_patch` in pixels, `log_confidence` and `mutual`. Only mutual matches are valid.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from geoloc.arrays import Array
from geoloc.errors import GeolocError
from geoloc.index.cells import CELL_PX
from geoloc.index.whitening import Whitening
from geoloc.matching.matcher import MaskedImage, Matches
from geoloc.runtime.embedder import Embedder
from geoloc.runtime.network import Network
from geoloc.runtime.weights import PRETRAINED_DIRECTORY, PRETRAINED_ENCODER, Weights, read_weights

FROZEN_GRAPH = PRETRAINED_DIRECTORY / "matcher-format-1.safetensors"
MAX_MATCHES = 256


def read_matcher(path: Path) -> Weights:
    """Return the matcher weights of any format at `path`, with their graphs."""
    weights = read_weights(path, "matcher")
    if weights.header["format_version"] > 1:
        return weights
    return replace(weights, graphs=read_weights(FROZEN_GRAPH, "matcher").graphs)


class LoftrFormat1Matcher:
    """Computes final matches with format-1 `weights` and the encoder in the same directory."""

    view_px = 32_000

    def __init__(self, weights: Path, device: str) -> None:
        self._network = Network(read_matcher(weights), "matcher", device)
        encoder = weights.with_name(PRETRAINED_ENCODER.name)
        if not encoder.is_file():
            raise GeolocError(f"{weights} needs the {encoder.name} of its training run beside it")
        self._embedder = Embedder(encoder, device)

    def match(self, view: MaskedImage, patch: MaskedImage) -> Matches:
        masked_images = [_pad_to_cells(view), _pad_to_cells(patch)]
        inputs = []
        for masked_image, embeddings in zip(masked_images, self._embed_masked_images(masked_images), strict=True):
            inputs += [masked_image.image.transpose(2, 0, 1)[None], masked_image.mask[None, None], embeddings]
        in_view, in_patch, log_confidence, mutual = self._network(*inputs)
        kept = np.flatnonzero(mutual)[np.argsort(-log_confidence[mutual])[:MAX_MATCHES]]
        return Matches(in_view[kept].astype(float), in_patch[kept].astype(float))

    def _embed_masked_images(self, masked_images: list[MaskedImage]) -> list[Array]:
        raw = [self._embedder(masked_image.image[None], masked_image.mask[None]) for masked_image in masked_images]
        whitening = Whitening.fit(np.concatenate([embeddings.reshape(-1, embeddings.shape[-1]) for embeddings in raw]))
        return [whitening.to_encoder_axes(whitening(embeddings)) for embeddings in raw]


def _pad_to_cells(masked_image: MaskedImage) -> MaskedImage:
    padding = [(0, -side % (2 * CELL_PX)) for side in masked_image.mask.shape]
    return MaskedImage(np.pad(masked_image.image, [*padding, (0, 0)]), np.pad(masked_image.mask, padding))
