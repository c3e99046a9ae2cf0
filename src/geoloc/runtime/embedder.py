"""Inference with the encoder."""

from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from geoloc.arrays import Array
from geoloc.runtime.extras import require_extra
from geoloc.runtime.network import Network, calibrate_weights
from geoloc.runtime.steerers import expand_steerers, fit_steerers
from geoloc.runtime.weights import PRETRAINED_ENCODER, PRETRAINED_SECOND_ENCODER, Weights, read_weights

STEERERS_KEY = "encoder/steerers"
TORCH_ENCODER = "geoloc.models.encoder:Encoder"
"""The plug-in, from the train extra, that exports graphs for format 1 weights of any other architecture."""


class Embedder:
    """Computes dense descriptors of images with the encoder in `weights`."""

    def __init__(self, weights: Path | Weights, device: str = "auto") -> None:
        self.weights = weights if isinstance(weights, Weights) else read_encoder(weights)
        self.network = Network(self.weights, "encoder", device)
        self.device = self.network.device

    @cached_property
    def dimensions(self) -> int:
        return self(np.zeros((1, 16, 16, 3), np.uint8), np.ones((1, 16, 16), bool)).shape[3]

    @cached_property
    def steerers(self) -> Array:
        """The matrices of `expand_steerers`. Format 1 stores none, and fitting them takes about a second."""
        stored = self.weights.graphs.get(STEERERS_KEY)
        return expand_steerers(fit_steerers(self) if stored is None else stored)

    def __call__(self, images: Array, masks: Array) -> Array:
        """Return (n, h / 8, w / 8, dimensions) unit embeddings of (n, h, w, 3) `images`.

        `h` and `w` must be multiples of 16, and `masks` is (n, h, w).
        """
        [embeddings] = self.network(images.transpose(0, 3, 1, 2), masks[:, None])
        return np.ascontiguousarray(embeddings.transpose(0, 2, 3, 1))


@cache
def open_second_embedder(device: str) -> Embedder:
    """Return the pretrained second encoder, which only close cases need. Each process opens it once."""
    return Embedder(PRETRAINED_SECOND_ENCODER, device)


def add_steerers(weights: Weights) -> Weights:
    """Return a copy of the encoder `weights` with fitted steerers added."""
    return replace(weights, graphs=weights.graphs | {STEERERS_KEY: fit_steerers(Embedder(weights, "cpu"))})


def read_encoder(path: Path) -> Weights:
    """Read the encoder weights at `path`, with their ONNX graphs.

    Format 1 stores no graphs. The pretrained encoder's graphs are used if the architecture is the same; otherwise they
    are exported, which needs the train extra.
    """
    weights = read_weights(path, "encoder")
    if weights.graphs:
        return weights
    pretrained = read_weights(PRETRAINED_ENCODER, "encoder")
    if _get_architecture(weights) == _get_architecture(pretrained):
        return calibrate_weights(
            replace(weights, graphs={key: part for key, part in pretrained.graphs.items() if key != STEERERS_KEY})
        )
    with require_extra("train", f"{path} is a {weights.settings['backbone']} in weights format 1, and opening it"):
        return replace(resolve_name(TORCH_ENCODER).load(path).to_weights(path), header=weights.header)


def _get_architecture(weights: Weights) -> tuple[str, int | None]:
    """Return the backbone's name, without timm's pretraining tag, and the embedding size."""
    return weights.settings["backbone"].partition(".")[0], weights.settings["dimensions"]
