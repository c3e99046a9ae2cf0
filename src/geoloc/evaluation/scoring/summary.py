"""Summary statistics of scored frames: the tables results.csv and timings.csv."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from geoloc.evaluation.scoring.intervals import compute_gain_interval, compute_median_interval, compute_wilson_interval
from geoloc.evaluation.storage import KEY_COLUMNS, METHOD_COLUMNS, SCENE_COLUMNS

ERROR_THRESHOLDS_M = 1, 5, 10, 30
ALL_FLIGHTS = "all flights"
MAP_COLUMNS = ["map_width_m", "map_height_m", "map_resolution_m"]


def summarise_accuracy(frames: pd.DataFrame) -> pd.DataFrame:
    """Return a row of metrics for each method and scene. It has no timings, so it is reproducible from the seed."""
    is_reference = (frames[METHOD_COLUMNS] == frames[METHOD_COLUMNS].iloc[0]).all(axis=1)
    reference = frames.loc[is_reference, [*SCENE_COLUMNS, "file", "right"]].rename(columns={"right": "reference_right"})
    frames = frames.assign(is_reference=is_reference).merge(reference, how="left")
    rows = [
        keys | _compute_metrics(group) | _compute_gain(group[group.on_map]) for keys, group in _group_frames(frames)
    ]
    return pd.DataFrame(rows).astype(dict.fromkeys(["altitude_m", *MAP_COLUMNS[:2]], "Int64")).round(3)


def summarise_timings(frames: pd.DataFrame) -> pd.DataFrame:
    """Return the median total time of the on-map frames, and the means of the total and of each stage."""
    stages = [name for name in frames if name.endswith("_ms")]
    rows = [
        keys
        | {"median_ms": group.total_ms.median()}
        | {f"mean_{name}": group[name].sum(min_count=1) / len(group) for name in stages}
        for keys, group in _group_frames(frames[frames.on_map & (frames.status != "error")])
    ]
    columns = [*KEY_COLUMNS, "median_ms", *(f"mean_{name}" for name in stages)]
    return pd.DataFrame(rows, columns=columns).astype({"altitude_m": "Int64"}).round(1)


def _compute_metrics(frames: pd.DataFrame) -> dict[str, float]:
    on_map, off_map = frames[frames.on_map], frames[~frames.on_map]
    fixes = on_map[on_map.status == "fix"]
    has_camera, camera_errors_m = fixes.camera_error_m.notna().any(), on_map.camera_error_m.fillna(np.inf)
    return (
        {name: frames[name].iloc[0] if frames.flight.nunique() == 1 else np.nan for name in MAP_COLUMNS}
        | {"frames": len(on_map), "fixes": len(fixes), "right": on_map.right.mean()}
        | dict(zip(("right_low", "right_high"), compute_wilson_interval(on_map.right), strict=True))
        | {"median_m": _compute_quantile(on_map.error_m, 0.5)}
        | dict(zip(("median_low_m", "median_high_m"), compute_median_interval(on_map.error_m), strict=True))
        | {"p95_m": _compute_quantile(on_map.error_m, 0.95)}
        | {f"within_{threshold_m}m": (on_map.error_m <= threshold_m).mean() for threshold_m in ERROR_THRESHOLDS_M}
        | {"imprecise_fixes": on_map.imprecise.sum(), "wrong_fixes": on_map.wrong.sum()}
        | {"off_map_frames": len(off_map), "off_map_fixes": (off_map.status == "fix").sum()}
        | {name: on_map[name].mean() for name in ("recall_at_1", "recall_at_5")}
        | {
            f"camera_{name}_m": _compute_quantile(camera_errors_m, probability) if has_camera else np.nan
            for name, probability in (("median", 0.5), ("p95", 0.95))
        }
        | {"radius_coverage": fixes.covered.mean(), "inlier_ratio": fixes.inlier_ratio.mean()}
    )


def _compute_gain(frames: pd.DataFrame) -> dict[str, float]:
    """Return the difference from the first method in the fraction of right fixes, on the frames that both ran on."""
    names, paired = ("gain", "gain_low", "gain_high"), frames[frames.reference_right.notna() & ~frames.is_reference]
    if paired.empty:
        return dict.fromkeys(names, np.nan)
    right, reference = paired.right, paired.reference_right.astype(bool)
    return dict(zip(names, (right.mean() - reference.mean(), *compute_gain_interval(right, reference)), strict=True))


def _group_frames(frames: pd.DataFrame) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """Yield the keys and frames of each method on each scene and, if there are several flights, on all of them."""
    for _, method_frames in frames.groupby(METHOD_COLUMNS, sort=False):
        for values, group in method_frames.groupby(KEY_COLUMNS, sort=False, dropna=False):
            yield (keys := dict(zip(KEY_COLUMNS, values, strict=True))), group
        if method_frames.flight.nunique() > 1:
            yield keys | {"flight": ALL_FLIGHTS}, method_frames


def _compute_quantile(errors_m: pd.Series, probability: float) -> float:
    # Interpolation would give NaN beside an infinite error.
    return float(np.quantile(errors_m, probability, method="inverted_cdf"))
