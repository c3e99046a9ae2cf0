"""The default matcher. It verifies every candidate, whichever matcher computes the final matches."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from geoloc.arrays import Array, Mask
from geoloc.index.cells import CELL_PX, cells_to_pixels
from geoloc.matching.matcher import MaskedImage, Matches
from geoloc.runtime.network import Network
from geoloc.runtime.weights import PRETRAINED_MATCHER, read_weights

FINE_PX = 2
"""The stride of the fine features."""
PATCH_MARGIN_CELLS = 1
"""The margin of the fine stage's map patch around the view, on every side."""


@dataclass(frozen=True)
class CoarseMatches:
    """The match of every valid cell of a view, in the view's pixels."""

    matches: Matches
    probabilities: Array
    """The probability that each match is correct."""
    log_odds: float
    """The match classifier's logit that the view shows this ground."""


class LoftrAerialMatcher:
    """A compact coarse-to-fine matcher for overhead imagery, with a match classifier."""

    def __init__(self, weights: Path | None = None, device: str = "auto") -> None:
        self.weights = read_weights(weights or PRETRAINED_MATCHER, "matcher")
        self.networks = {name: Network(self.weights, name, device) for name in ("coarse", "features", "fine")}

    def match_cells(self, volume: Array, valid: Mask) -> CoarseMatches:
        """Run the coarse stage on the cost `volume` of the view's `valid` cells."""
        offsets_px, probabilities, log_odds = (
            output[0] for output in self.networks["coarse"](volume[None], valid[None])
        )
        in_view = cells_to_pixels(np.argwhere(valid)[:, ::-1])
        return CoarseMatches(Matches(in_view, in_view + offsets_px[valid]), probabilities[valid], float(log_odds))

    def extract_feature_maps(self, view: MaskedImage, patch: MaskedImage) -> list[Array]:
        """Return the fine stage's feature maps of `view` and `patch`."""
        parts = (
            part
            for masked_image in (view, patch)
            for part in (masked_image.image.transpose(2, 0, 1), masked_image.mask[None])
        )
        return self.networks["features"](*(part[None] for part in parts))

    def refine_matches(self, features: list[Array], initial: Matches) -> tuple[Matches, Array]:
        """Return a sub-pixel match near each of the `initial` matches, and the probability that it is correct."""
        margin_px = PATCH_MARGIN_CELLS * CELL_PX
        view_cells = ((initial.in_view + 0.5) // CELL_PX).astype(np.int64)
        in_view = compute_fine_anchor_px(view_cells)
        in_patch = initial.in_map + (in_view - initial.in_view) + margin_px
        patch_cells = ((in_patch + 0.5) // CELL_PX).astype(np.int64)
        anchors_px = compute_fine_anchor_px(patch_cells)
        initial_px = (in_patch - anchors_px).astype(np.float32)
        offsets_px, probabilities = self.networks["fine"](*features, view_cells, patch_cells, initial_px)
        return Matches(in_view, anchors_px + offsets_px - margin_px), probabilities


def compute_fine_anchor_px[Values: Any](cells: Values) -> Values:
    """Return the pixel that represents each (column, row) cell in the fine stage."""
    return cells * CELL_PX + (CELL_PX + FINE_PX - 1) / 2
