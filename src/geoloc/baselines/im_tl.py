"""Method D's IM-TL: template matching by the cross-correlation of a Siamese network's features."""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from torchvision.transforms.functional import center_crop

from geoloc.arrays import Array
from geoloc.baselines.area import Area
from geoloc.baselines.dense import embed_area
from geoloc.baselines.networks import TEMPLATE_PX, SiameseAlexNet, correlate_templates
from geoloc.baselines.placement import Placement
from geoloc.baselines.telemetry import estimate_footprint, rectify_variants
from geoloc.frame import Frame
from geoloc.geometry.homography import build_translation
from geoloc.runtime.torch_inference import select_torch_device, to_batch

VIEW_PX = 128**2
"""The area of the method's template. Only its centre is used, because rotation and shear displace its border."""
ROTATIONS_DEG, SCALES = (-14, 0, 14), (0.87, 1, 1.14)
"""Relative to the telemetry. Cross-correlation is rigid, and the network tolerates about half a step."""


class ImTl:
    """Returns the position, rotation and scale with the highest classification score."""

    def __init__(self, area: Area, weights: Path | None = None, device: str = "auto") -> None:
        self._area, self._device = area, select_torch_device(device)
        self._network = SiameseAlexNet.load(weights).to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._embed_level = cache(
            lambda level: embed_area(level, self._embed_batch, SiameseAlexNet.dimensions).to(self._device)
        )

    @torch.inference_mode()
    def locate(self, frame: Frame) -> Placement | None:
        if (footprint := estimate_footprint(frame)) is None:
            return None
        level = self._area.select_level_for_footprint(footprint, VIEW_PX)
        views = list(rectify_variants(frame, footprint, level.grid.resolution_m, ROTATIONS_DEG, SCALES))
        batches = [to_batch(view.image[None], view.mask[None], self._device) for view in views]
        images, masks = (
            torch.cat([center_crop(tensor, TEMPLATE_PX) for tensor in group]) for group in zip(*batches, strict=True)
        )
        correlations = correlate_templates(
            self._network(images, masks), self._embed_level(level).permute(2, 0, 1)[None]
        )[0, :, None]
        scores = self._network.classification(correlations)
        view_index, _, row, column = np.unravel_index(int(scores.argmax()), scores.shape)
        centre_px = (
            self._network.regress_boxes_px(correlations[view_index, None], TEMPLATE_PX)[0, row, column, :2]
            .cpu()
            .numpy()
        )
        corner_px = centre_px - (np.array(views[view_index].mask.shape[::-1]) - 1) / 2
        return Placement(level.grid.pixels_to_plane @ build_translation(*corner_px) @ views[view_index].unit_to_view)

    def _embed_batch(self, images: Array, masks: Array) -> torch.Tensor:
        return self._network(*to_batch(images, masks, self._device)).permute(0, 2, 3, 1).cpu()
