"""Recall@K and average precision of a ranked gallery, as University-1652's own evaluation defines them."""

import numpy as np
import pandas as pd

from geoloc.arrays import Array
from geoloc.evaluation.scoring.intervals import compute_bootstrap_interval

RECALL_RANKS = 1, 5, 10


def score_query(similarities: Array, is_relevant: Array) -> tuple[float, float]:
    """Return the 1-based rank of the first relevant item and the average precision, or (inf, 0) if there is none."""
    ranks = np.flatnonzero(is_relevant[np.argsort(-similarities, kind="stable")]) + 1
    if not len(ranks):
        return np.inf, 0.0
    hit_counts = np.arange(1, len(ranks) + 1)
    # The trapezoidal area under the precision-recall curve. Precision starts at 1.
    previous_precisions = np.where(ranks > 1, (hit_counts - 1) / np.maximum(ranks - 1, 1), 1)
    return float(ranks[0]), float(np.mean((previous_precisions + hit_counts / ranks) / 2))


def summarise_queries(queries: pd.DataFrame, gallery_size: int) -> dict[str, float]:
    """Return the recalls and the mean AP, with intervals, from the `place`, `rank` and `ap` columns of `queries`."""
    # The benchmark reads its recall curve at the 0-based index round(1 % of the gallery).
    cutoffs = {f"recall_at_{rank}": rank for rank in RECALL_RANKS} | {"recall_top_1pct": round(gallery_size / 100) + 1}
    values = pd.DataFrame({name: queries["rank"] <= cutoff for name, cutoff in cutoffs.items()} | {"ap": queries.ap})
    metrics: dict[str, float] = {}
    for name, column in values.astype(float).items():
        low, high = compute_bootstrap_interval(column, queries.place)  # The views of one building are correlated.
        metrics |= {str(name): column.mean(), f"{name}_low": low, f"{name}_high": high}
    return metrics
