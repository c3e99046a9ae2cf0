"""A paired comparison of a trained encoder with the pretrained one, on sites that it was not trained on."""

from pathlib import Path

import torch
from scipy import stats

from geoloc.arrays import Array
from geoloc.models.encoder import Encoder
from geoloc.runtime.weights import PRETRAINED_ENCODER
from geoloc.training.encoder.recall import Gallery
from geoloc.training.pairs.datamodule import PairDataModule
from geoloc.training.pairs.sampling import PairBatch

CONFIDENCE = 0.95
MIN_SITES = 2
"""A t interval needs this many sites."""


def compare_with_pretrained(encoder_path: Path, data: PairDataModule) -> str:
    """Return a paragraph that compares the recall of the encoder at `encoder_path` with the pretrained encoder's."""
    sites = data.test_sites or data.validation_sites.sites
    batches = data.cut_evaluation_batches([site for site in sites if site.is_independent] or sites[:1])
    trained, pretrained = (_measure_site_recalls(path, batches) for path in (encoder_path, PRETRAINED_ENCODER))
    return describe_comparison(trained, pretrained, is_test_set=bool(data.test_sites))


def describe_comparison(trained: Array, pretrained: Array, is_test_set: bool) -> str:
    """Return the means of two encoders' recalls on the same sites, their paired t interval, and the conclusion."""
    differences = 100 * (trained - pretrained)
    gain = float(differences.mean())
    sentences = [
        f"On {len(trained)} {'test' if is_test_set else 'validation'} site(s), the cell recall is "
        f"{trained.mean():.1%}, against {pretrained.mean():.1%} for the pretrained encoder: "
        f"a difference of {gain:+.1f} points."
    ]
    if len(differences) < MIN_SITES:
        sentences.append("One site gives no confidence interval, so this run does not show that training helped.")
    else:
        half_width = stats.t.ppf((1 + CONFIDENCE) / 2, len(differences) - 1) * stats.sem(differences)
        low, high = gain - half_width, gain + half_width
        sentences.append(f"The paired {CONFIDENCE:.0%} confidence interval is {low:+.1f} to {high:+.1f}.")
        if low <= 0 <= high:
            sentences.append("It includes zero, so this run does not show that the new encoder is better or worse.")
        else:
            sentences.append(f"The new encoder is {'better' if low > 0 else 'worse'} on these sites.")
    if not is_test_set:
        sentences.append(
            "These sites also chose the checkpoint, which favours the new encoder; split.test holds out others."
        )
    return " ".join(sentences)


@torch.no_grad()
def _measure_site_recalls(encoder_path: Path, batches: list[PairBatch]) -> Array:
    encoder, gallery = Encoder.load(encoder_path), Gallery()
    for pairs in batches:
        gallery.add_batch(pairs, encoder(pairs.anchor, pairs.anchor_mask), encoder(pairs.positive, pairs.positive_mask))
    return gallery.compute_recall().site_recalls
