"""The formatted results table, and the HTML report."""

import math
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from geoloc.evaluation.prediction.results import PredictionRecord
from geoloc.evaluation.report.charts import format_method_label, plot_error_by_altitude, plot_error_distribution
from geoloc.evaluation.report.figures import Example, draw_heat_map, draw_matches, draw_risk
from geoloc.evaluation.scoring.risk import RiskMap
from geoloc.evaluation.storage import METHOD_COLUMNS
from geoloc.outputs.report.page import encode_webp_uri, write_page


def write_report(
    path: Path,
    title: str,
    notes: list[str],
    results: pd.DataFrame,
    timings: pd.DataFrame,
    frames: pd.DataFrame,
    records: list[PredictionRecord],
    risk: RiskMap | None,
) -> None:
    """Write the HTML report to `path`. `frames` has the scored on-map frames, indexed by position in `records`."""
    charts = {"Error against altitude": plot_error_by_altitude(results)} if results.altitude_m.notna().any() else {}
    stages = timings.astype(object).map(lambda cell: cell or "–" if isinstance(cell, str) else _format_number(cell, 0))
    examples = [
        (
            example,
            encode_webp_uri(draw_matches(example)),
            encode_webp_uri(draw_heat_map(example, compute_votes(example.image)))
            if (compute_votes := example.diagnostics.compute_votes)
            else None,
        )
        for example in _select_examples(records, frames)
    ]
    write_page(
        path,
        "evaluation.html",
        "geoloc.evaluation.report",
        title=title,
        notes=notes,
        results=format_results(results, timings),
        timings=_drop_empty_columns(stages),
        charts=charts | {"Distribution of errors": plot_error_distribution(frames)},
        examples=examples,
        risk=risk,
        risk_uri=encode_webp_uri(*draw_risk(risk)) if risk else None,
    )


def _select_examples(records: list[PredictionRecord], frames: pd.DataFrame) -> Iterator[Example]:
    """Yield the best fix, the worst fix and the last refusal of each method."""
    for method, rows in frames.groupby(METHOD_COLUMNS, sort=False):
        fixes = rows[rows.status == "fix"].sort_values("error_m", kind="stable").index
        refusals = rows.index[rows.status == "no_fix"]
        for label, indices in {"best fix": fixes[:1], "worst fix": fixes[1:][-1:], "a refusal": refusals[-1:]}.items():
            for index in indices:
                record, row = records[index], rows.loc[index]
                trial, prediction = record.trial, record.prediction
                scene = f"of {row.flight}" if row.flight else f"at {row.altitude_m} m"
                if prediction.diagnostics and (truth := trial.centre or trial.camera):
                    yield Example(
                        f"{format_method_label(*method)}: {label}",
                        f"{trial.name} {scene}: {prediction.reason or f'{row.error_m:.2f} m off'}",
                        trial.load_frame().image,
                        record.grid,
                        record.grid.plane.from_wgs84(truth.lat, truth.lon),
                        prediction.diagnostics,
                    )


def format_results(results: pd.DataFrame, timings: pd.DataFrame) -> pd.DataFrame:
    """Return `results` and the median times of `timings` as a table of strings, without its empty columns."""
    rows = [
        {
            "method": row.method,
            "weights": row.weights or "–",
            "flight": row.flight or "–",
            "altitude m": _format_number(row.altitude_m, 0),
            "map m": "–" if pd.isna(row.map_width_m) else f"{row.map_width_m}×{row.map_height_m}",
            "m/px": _format_number(row.map_resolution_m, 2),
            "fixes": f"{row.fixes}/{row.frames}",
            "right % (95 % CI)": format_interval(row.right, row.right_low, row.right_high),
            "gain (95 % CI)": format_interval(row.gain, row.gain_low, row.gain_high, "+"),
            "median m": _format_number(row.median_m, 2),
            "p95 m": _format_number(row.p95_m, 2),
            **{f"≤{threshold_m} m": _format_percent(row[f"within_{threshold_m}m"]) for threshold_m in (1, 5, 10)},
            "imprecise": str(row.imprecise_fixes),
            "wrong": str(row.wrong_fixes),
            "off-map": f"{row.off_map_fixes}/{row.off_map_frames}" if row.off_map_frames else "–",
            "R@1": _format_percent(row.recall_at_1),
            "R@5": _format_percent(row.recall_at_5),
            "camera m": _format_number(row.camera_median_m, 2),
            "in radius": _format_percent(row.radius_coverage),
            "inliers": _format_percent(row.inlier_ratio),
            "ms": _format_number(row.median_ms, 0),
        }
        for _, row in results.merge(timings, how="left").iterrows()
    ]
    return _drop_empty_columns(pd.DataFrame(rows))


def format_interval(fraction: float, low: float, high: float, sign: str = "") -> str:
    """Return `fraction` and its bounds in per cent. `sign` is the sign option of a format specification."""
    if pd.isna(fraction):
        return "–"
    return f"{100 * fraction:{sign}.1f} ({100 * low:{sign}.0f} to {100 * high:{sign}.0f})"


def _drop_empty_columns(table: pd.DataFrame) -> pd.DataFrame:
    return table.loc[:, (table != "–").any()]


def _format_number(value: float, decimals: int) -> str:
    return "–" if pd.isna(value) else "miss" if math.isinf(value) else f"{value:.{decimals}f}"


def _format_percent(fraction: float) -> str:
    return "–" if pd.isna(fraction) else f"{fraction:.1%}".replace(".0%", "%")
