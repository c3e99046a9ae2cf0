"""kornia's XFeat, with mutual nearest neighbours."""

from pathlib import Path

import numpy as np
import torch
from kornia.feature import XFeat

from geoloc.arrays import Array
from geoloc.matching.keypoints import KeypointMatcher, Keypoints
from geoloc.matching.matcher import MaskedImage
from geoloc.matching.neighbours import match_mutual_nearest
from geoloc.matching.published import read_checkpoint, to_padded_tensor, translate_load_errors
from geoloc.runtime.torch_inference import select_torch_device


class XFeatMatcher(KeypointMatcher):
    """Matches XFeat keypoints. `weights` is a checkpoint, or None to download it."""

    view_px = 128_000

    def __init__(self, weights: Path | None, device: str) -> None:
        self._device = select_torch_device(device)
        with translate_load_errors("XFeat", weights, "the published xfeat.pt"):
            if weights is None:
                network = XFeat.from_pretrained()
            else:
                network = XFeat()
                network.net.load_state_dict(read_checkpoint(weights))
        self._network = network.eval().to(self._device)

    @torch.inference_mode()
    def describe(self, masked_image: MaskedImage) -> Keypoints:
        detected = self._network.detectAndCompute(to_padded_tensor(masked_image, self._device, grey=True))[0]
        return Keypoints.from_masked(
            masked_image.mask, detected["keypoints"].cpu().numpy(), detected["descriptors"].cpu().numpy()
        )

    def _pair(self, view: Keypoints, patch: Keypoints) -> Array:
        return np.column_stack(match_mutual_nearest(view.descriptors, patch.descriptors))
