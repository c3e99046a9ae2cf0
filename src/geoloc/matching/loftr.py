"""kornia's LoFTR, with the published outdoor weights."""

from pathlib import Path

import torch
from kornia.feature import LoFTR

from geoloc.matching.matcher import MaskedImage, Matches
from geoloc.matching.published import read_checkpoint, select_masked_matches, to_padded_tensor, translate_load_errors
from geoloc.runtime.torch_inference import select_torch_device


class LoftrMatcher:
    """Matches with LoFTR. `weights` is a checkpoint, or None to download it."""

    view_px = 128_000

    def __init__(self, weights: Path | None, device: str) -> None:
        self._device = select_torch_device(device)
        with translate_load_errors("LoFTR", weights, "the published loftr_outdoor.ckpt"):
            if weights is None:
                network = LoFTR("outdoor")
            else:
                network = LoFTR(None)
                network.load_state_dict(read_checkpoint(weights)["state_dict"])
        self._network = network.eval().to(self._device)

    @torch.inference_mode()
    def match(self, view: MaskedImage, patch: MaskedImage) -> Matches:
        # LoFTR's own masks must be rectangles at the top left, so other shapes are applied to its matches.
        first, second = (to_padded_tensor(masked_image, self._device, grey=True) for masked_image in (view, patch))
        output = self._network({"image0": first, "image1": second})
        return select_masked_matches(
            output["keypoints0"].cpu().numpy(), output["keypoints1"].cpu().numpy(), view, patch
        )
