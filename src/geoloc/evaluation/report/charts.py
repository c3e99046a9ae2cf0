"""The charts of the report, as `data:` URIs of SVG images."""

import base64
import io

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, PercentFormatter

from geoloc.evaluation.storage import METHOD_COLUMNS

MIN_ERROR_M = 0.01
"""The lower limit of the logarithmic axes."""


def format_method_label(name: str, weights_label: str) -> str:
    return f"{name} ({weights_label})" if weights_label else name


def plot_error_by_altitude(results: pd.DataFrame) -> str:
    """Return a chart of each method's median and 95th-percentile error in `results`, against the altitude."""
    axes = _create_axes("Map altitude, m", "Error, m")
    axes.set_title("Median (solid) and 95th percentile (dashed); × is a miss", fontsize=10)
    axes.set_yscale("log")
    errors_m = results[["median_m", "p95_m"]].to_numpy()
    miss_level_m = 3 * errors_m[np.isfinite(errors_m)].max(initial=1)
    for index, (method, rows) in enumerate(results.groupby(METHOD_COLUMNS, sort=False)):
        for column, style, label in (("median_m", "o-", format_method_label(*method)), ("p95_m", ".--", None)):
            missed_altitudes_m = rows.altitude_m[np.isinf(rows[column])]
            axes.plot(rows.altitude_m, rows[column].clip(MIN_ERROR_M), style, color=f"C{index}", label=label)
            axes.plot(missed_altitudes_m, np.full(len(missed_altitudes_m), miss_level_m), "x", color=f"C{index}")
    axes.set_xticks(results.altitude_m.unique().tolist())
    axes.set_ylim(MIN_ERROR_M * 0.8, miss_level_m * 1.5)
    axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
    return _encode_chart(axes)


def plot_error_distribution(frames: pd.DataFrame) -> str:
    """Return a chart of each method's cumulative distribution of `frames.error_m`."""
    axes = _create_axes("Error, m", "Frames within it")
    axes.set_title("Of all frames; a curve ends below 100 % by its refusals", fontsize=10)
    max_error_m = 2 * frames.error_m[np.isfinite(frames.error_m)].to_numpy().max(initial=15)
    for method, rows in frames.groupby(METHOD_COLUMNS, sort=False):
        # A refusal's infinite error is drawn beyond the axis, so that the curve continues to its end.
        axes.ecdf(rows.error_m.clip(MIN_ERROR_M, 2 * max_error_m), label=format_method_label(*method))
    axes.set(xscale="log", xlim=(MIN_ERROR_M, max_error_m), ylim=(0, 1.02))
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _encode_chart(axes)


def _create_axes(x_label: str, y_label: str) -> Axes:
    axes = Figure((6.4, 3.8), layout="constrained").add_subplot(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _encode_chart(axes: Axes) -> str:
    """Add a legend to `axes`, and return its figure as a `data:` URI."""
    for label in axes.legend(frameon=False).get_texts():
        label.set_parse_math(False)  # A directory name may contain dollar signs.
    buffer = io.BytesIO()
    axes.figure.canvas.print_figure(buffer, format="svg")
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
