"""A compact LoFTR with a verification head: a coarse stage on the encoder's cost volume, and a sub-pixel fine stage."""

from pathlib import Path

import torch
from torch import nn

from geoloc.matching.correlation import CHANNEL_COUNT
from geoloc.models.coarse import CoarseStage
from geoloc.models.contrast import generate_calibration_images
from geoloc.models.fine import FINE_CHANNELS, FineStage, compute_fine_logits, compute_fine_offsets_px
from geoloc.models.graphs import Graph
from geoloc.models.weights import load_tensors, save_weights
from geoloc.runtime.weights import PRETRAINED_MATCHER, read_weights


class LoftrAerial(nn.Module):
    """The coarse and fine stages of the matcher. Its three methods are exported as three ONNX graphs."""

    def __init__(self, attention: bool = True) -> None:
        super().__init__()
        self.settings = {"attention": attention}
        self.coarse, self.fine = CoarseStage(attention), FineStage()

    def match_cells(self, volume: torch.Tensor, valid: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Return each cell's offset and probability, and the pair's log-odds, for the cost `volume`."""
        return self.coarse(volume, valid)

    def extract_features(self, *images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the view's anchor features and the patch's dense features, given each image and its mask."""
        view, view_mask, patch, patch_mask = images
        return self.fine.compute_anchor_features(view, view_mask), self.fine.compute_features(patch, patch_mask)

    def refine_matches(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the sub-pixel offset and probability of each coarse match of one pair."""
        view, patch, view_cells, patch_cells, coarse_px = inputs
        logits = compute_fine_logits(view, patch, torch.zeros_like(view_cells[:, 0]), view_cells, patch_cells)
        return compute_fine_offsets_px(logits, coarse_px)

    def save(self, path: Path) -> None:
        """Write the tensors and the three ONNX graphs to `path`."""
        volume = {"volume": torch.zeros(1, 10, 12, CHANNEL_COUNT), "valid": torch.ones(1, 10, 12, dtype=torch.bool)}
        images = {}
        for name in ("view", "patch"):
            images[name] = generate_calibration_images()[:1]
            images[f"{name}_mask"] = torch.ones_like(images[name][:, :1], dtype=torch.bool)
        features = {name: torch.zeros(1, 10, 12, FINE_CHANNELS) for name in ("view_features", "patch_features")}
        cells = {name: torch.ones(5, 2, dtype=torch.long) for name in ("view_cells", "patch_cells")}
        cells["coarse_px"] = torch.zeros(5, 2)
        axes = dict.fromkeys(volume | features, (1, 2)) | dict.fromkeys(images, (2, 3)) | dict.fromkeys(cells, (0,))
        graphs = {
            "coarse": Graph(LoftrAerial.match_cells, volume, axes, ["offsets_px", "chances", "log_odds"]),
            "features": Graph(LoftrAerial.extract_features, images, axes, list(features), int8="fine."),
            "fine": Graph(LoftrAerial.refine_matches, features | cells, axes, ["offsets_px", "chances"]),
        }
        save_weights(path, "matcher", self.settings, self, graphs)

    @classmethod
    def load(cls, path: Path | str | None = None) -> LoftrAerial:
        """Return the matcher at `path`, or the pretrained one, in evaluation mode."""
        weights = read_weights(Path(path or PRETRAINED_MATCHER), "matcher")
        return load_tensors(cls(**weights.settings), weights)
