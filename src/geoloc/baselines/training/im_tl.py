"""Training the Siamese network of the `im_tl` baseline."""

from pathlib import Path

import torch
from torchvision.ops import box_convert, distance_box_iou_loss

from geoloc.baselines.networks import SiameseAlexNet, compute_template_centres_px, correlate_templates
from geoloc.geometry.homography import UNIT_CORNERS
from geoloc.index.cells import CELL_PX
from geoloc.training.pairs.sampling import PairBatch, transform_points
from geoloc.training.task import SCORE, Task

PART_CELLS = 3
"""The loss on whole templates soon saturates, so sub-templates of this side are localised as well."""
BOX_WEIGHT = 3.0
MAX_ERROR_PX = 6.0


class ImTlTask(Task):
    """Trains the network to localise each anchor in its positive, with a classification loss and a box loss."""

    def __init__(self, learning_rate: float, weight_decay: float) -> None:
        super().__init__(learning_rate, weight_decay)
        self.network = SiameseAlexNet()
        self.to(memory_format=torch.channels_last)

    def training_step(self, pairs: PairBatch) -> torch.Tensor:
        templates, search_features = self._compute_features(pairs)
        template_loss, correlations, targets = self._classify_positions(
            pairs, templates, search_features, templates.shape[-1]
        )
        parts, _, _ = self._classify_positions(pairs, templates, search_features, PART_CELLS)
        is_target = targets > 0
        boxes_px = box_convert(self._predict_boxes_px(pairs, correlations)[is_target], "cxcywh", "xyxy")
        box = distance_box_iou_loss(boxes_px, _compute_true_boxes_px(pairs)[is_target.nonzero()[:, 0]], "mean")
        self.log_dict({"train/whole": template_loss, "train/parts": parts, "train/box": box}, prog_bar=True)
        return template_loss / 4 + parts + BOX_WEIGHT * box

    def validation_step(self, pairs: PairBatch) -> None:
        """Log the fraction of templates that are found within `MAX_ERROR_PX` in their own positive."""
        correlations = correlate_templates(*self._compute_features(pairs))
        best = _select_matching_pairs(correlations).flatten(1).argmax(1)
        centres_px = self._predict_boxes_px(pairs, correlations).flatten(1, 2)[torch.arange(len(best)), best, :2]
        errors_px = (centres_px - box_convert(_compute_true_boxes_px(pairs), "xyxy", "cxcywh")[:, :2]).norm(dim=1)
        self.log(SCORE, (errors_px < MAX_ERROR_PX).float().mean(), prog_bar=True, sync_dist=True, batch_size=len(best))

    def _compute_features(self, pairs: PairBatch) -> tuple[torch.Tensor, torch.Tensor]:
        return self.network(pairs.anchor, pairs.anchor_mask), self.network(pairs.positive, pairs.positive_mask)

    def _predict_boxes_px(self, pairs: PairBatch, correlations: torch.Tensor) -> torch.Tensor:
        return self.network.regress_boxes_px(_select_matching_pairs(correlations)[:, None], pairs.anchor.shape[-1])

    def _classify_positions(
        self, pairs: PairBatch, features: torch.Tensor, search_features: torch.Tensor, side_cells: int
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Cut `features` into templates of `side_cells`, and search the whole batch for each.

        Return the cross-entropy, the correlations, and each template's bilinear target in its own positive.
        """
        templates = (
            features.unfold(2, side_cells, side_cells).unfold(3, side_cells, side_cells).permute(0, 2, 3, 1, 4, 5)
        )
        correlations = correlate_templates(templates.flatten(0, 2), search_features)
        with torch.autocast(self.device.type, enabled=False):
            steps = (torch.arange(templates.shape[1], device=self.device) + 0.5) * side_cells * CELL_PX - 0.5
            centres_px = torch.cartesian_prod(steps, steps).flip(1).expand(len(features), 1, -1, -1)
            truths_px = transform_points(pairs.anchor_to_positive, centres_px).reshape(-1, 1, 1, 2)
            targets = (
                (1 - (compute_template_centres_px(correlations, side_cells * CELL_PX) - truths_px).abs() / CELL_PX)
                .relu()
                .prod(-1)
            )
            logits = correlations * self.network.classification.weight
            cross_entropies = logits.logsumexp((0, 2, 3))[:, None, None] - _select_matching_pairs(logits)
            has_data = templates.flatten(0, 2).flatten(1).any(1)
            return (cross_entropies * targets)[has_data].sum() / targets[has_data].sum(), correlations, targets

    def export_weights(self, directory: Path) -> Path:
        return self.network.save(directory)


def _select_matching_pairs(correlations: torch.Tensor) -> torch.Tensor:
    """Return each template's correlation with the positive of its own pair."""
    images, templates = correlations.shape[:2]
    return correlations[torch.arange(templates) // (templates // images), torch.arange(templates)]


def _compute_true_boxes_px(pairs: PairBatch) -> torch.Tensor:
    """Return the left, top, right and bottom of each anchor in its positive."""
    corners = torch.tensor(UNIT_CORNERS * pairs.anchor.shape[-1] - 0.5).to(pairs.anchor_to_positive)
    with torch.autocast(corners.device.type, enabled=False):
        corners = transform_points(pairs.anchor_to_positive, corners.expand(len(pairs.anchor), 1, -1, -1))[:, 0]
    return torch.cat([corners.amin(1), corners.amax(1)], 1)
