"""SuperPoint and SuperGlue, through transformers."""

import logging
from pathlib import Path

import numpy as np
import torch
from transformers import SuperGlueForKeypointMatching

from geoloc.matching.matcher import MaskedImage, Matches
from geoloc.matching.published import select_masked_matches, to_padded_tensor, translate_load_errors
from geoloc.runtime.torch_inference import select_torch_device

log = logging.getLogger(__name__)

HUB_NAME = "magic-leap-community/superglue_outdoor"
MIN_CONFIDENCE = 0.2
"""The default threshold of SuperGlue's authors."""


class SuperGlueMatcher:
    """Matches SuperPoint keypoints with SuperGlue. `weights` is a directory, or None to download them."""

    view_px = 128_000

    def __init__(self, weights: Path | None, device: str) -> None:
        self._device = select_torch_device(device)
        log.warning("Magic Leap licenses the SuperPoint and SuperGlue weights for non-commercial research only")
        with translate_load_errors(
            "SuperGlue", weights, f"a directory with the config.json and model.safetensors of {HUB_NAME}"
        ):
            network, report = SuperGlueForKeypointMatching.from_pretrained(
                weights.absolute() if weights else HUB_NAME,
                local_files_only=weights is not None,
                use_safetensors=True,
                output_loading_info=True,
            )
            if report["missing_keys"]:  # transformers would leave these random.
                raise KeyError(report["missing_keys"])
        self._network = network.eval().to(self._device)

    @torch.inference_mode()
    def match(self, view: MaskedImage, patch: MaskedImage) -> Matches:
        shape = tuple(np.maximum(view.mask.shape, patch.mask.shape))  # Both images go into one tensor.
        pair = torch.cat(
            [to_padded_tensor(masked_image, self._device, grey=True, min_shape=shape) for masked_image in (view, patch)]
        )
        output = self._network(pair[None])
        points_px = output.keypoints[0].cpu().numpy() * (pair.shape[3], pair.shape[2])
        is_keypoint, match_indices = output.mask[0].cpu().numpy() > 0, output.matches[0, 0].cpu().numpy()
        confident = output.matching_scores[0, 0].cpu().numpy() > MIN_CONFIDENCE
        kept = confident & is_keypoint[0] & is_keypoint[1, match_indices]
        return select_masked_matches(points_px[0, kept], points_px[1, match_indices[kept]], view, patch)
