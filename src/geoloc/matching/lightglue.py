"""kornia's ALIKED keypoints, matched by its LightGlue."""

import re
from pathlib import Path

import torch
from kornia.feature import ALIKED, LightGlue

from geoloc.arrays import Array
from geoloc.matching.keypoints import KeypointMatcher, Keypoints
from geoloc.matching.matcher import MaskedImage
from geoloc.matching.published import read_checkpoint, to_padded_tensor, translate_load_errors
from geoloc.runtime.torch_inference import select_torch_device

DETECTOR, DETECTOR_FILE, LIGHTGLUE_FILE = "aliked-n16", "aliked-n16.pth", "aliked_lightglue.pth"
MAX_KEYPOINTS = 2048


class LightGlueMatcher(KeypointMatcher):
    """Matches ALIKED keypoints with LightGlue. `weights` is a directory, or None to download them."""

    view_px = 64_000

    def __init__(self, weights: Path | None, device: str) -> None:
        self._device = select_torch_device(device)
        with translate_load_errors(
            "ALIKED and LightGlue", weights, f"a directory with the published {DETECTOR_FILE} and {LIGHTGLUE_FILE}"
        ):
            if weights is None:
                detector, lightglue = ALIKED.from_pretrained(DETECTOR, MAX_KEYPOINTS), LightGlue("aliked")
            else:
                detector, lightglue = ALIKED(DETECTOR, MAX_KEYPOINTS), _read_lightglue(weights / LIGHTGLUE_FILE)
                detector.load_state_dict(read_checkpoint(weights / DETECTOR_FILE))
        self._detector, self._lightglue = detector.eval().to(self._device), lightglue.eval().to(self._device)

    @torch.inference_mode()
    def describe(self, masked_image: MaskedImage) -> Keypoints:
        detected = self._detector(to_padded_tensor(masked_image, self._device, grey=False))[0]
        return Keypoints.from_masked(
            masked_image.mask, detected.keypoints.cpu().numpy(), detected.descriptors.cpu().numpy()
        )

    @torch.inference_mode()
    def _pair(self, view: Keypoints, patch: Keypoints) -> Array:
        return (
            self._lightglue({"image0": self._to_batch(view), "image1": self._to_batch(patch)})["matches"][0]
            .cpu()
            .numpy()
        )

    def _to_batch(self, detected: Keypoints) -> dict[str, torch.Tensor]:
        # A keypoint may lie up to half a pixel outside the first pixel's centre, and LightGlue rejects negative values.
        parts = {
            "keypoints": detected.points_px.clip(0),
            "descriptors": detected.descriptors,
            "image_size": detected.size_px,
        }
        return {name: torch.tensor(part).to(self._device, torch.float32)[None] for name, part in parts.items()}


def _read_lightglue(path: Path) -> LightGlue:
    lightglue = LightGlue(None, input_dim=LightGlue.features["aliked"]["input_dim"])
    # The published file uses older layer names, and lacks the buffers, which are constants.
    tensors = {
        re.sub(r"^(self_attn|cross_attn)\.(\d+)", r"transformers.\2.\1", name): tensor
        for name, tensor in read_checkpoint(path).items()
    }
    lightglue.load_state_dict(dict(lightglue.named_buffers()) | tensors)
    return lightglue
