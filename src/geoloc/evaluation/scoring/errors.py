"""The error of each stored prediction."""

import numpy as np
import pandas as pd

from geoloc.arrays import Array
from geoloc.evaluation.prediction.results import MAX_CANDIDATES
from geoloc.evaluation.scoring.flight import RIGHT_FIX_M, WRONG_FIX_M, FlightScore
from geoloc.geometry.geodesy import WGS84


def score_frames(frames: pd.DataFrame, wrong_fix_m: float | None = None) -> pd.DataFrame:
    """Return `frames`, from `read_frames`, with added error columns. A frame with no fix has infinite error.

    `wrong_fix_m` replaces both `RIGHT_FIX_M` and `WRONG_FIX_M`.
    """
    is_fix = frames.status == "fix"
    camera_errors_m = _compute_distances_m(frames, "", "true_")
    centre_errors_m = _compute_distances_m(frames, "center_", "true_center_")
    # Where a method estimates no camera position, its image centre is compared with the true camera.
    position_errors_m = np.where(frames.lat.notna(), camera_errors_m, _compute_distances_m(frames, "center_", "true_"))
    has_true_centre = frames.true_center_lat.notna()
    errors_m = np.where(has_true_centre, centre_errors_m, position_errors_m)
    score = FlightScore(
        np.nan_to_num(errors_m, nan=np.inf, posinf=np.inf),
        is_fix.to_numpy(),
        wrong_fix_m or RIGHT_FIX_M,
        wrong_fix_m or WRONG_FIX_M,
    )
    candidate_errors_m = [
        np.where(
            has_true_centre,
            _compute_distances_m(frames, f"rank{rank}_center_", "true_center_"),
            _compute_distances_m(frames, f"rank{rank}_", "true_"),
        )
        for rank in range(1, MAX_CANDIDATES + 1)
    ]
    is_hit, has_candidates = np.array(candidate_errors_m) <= score.right_fix_m, frames.candidates.notna()
    # radius95_m is centred on the camera, if there is one.
    radial_errors_m = np.where(frames.true_lat.notna() & frames.lat.notna(), camera_errors_m, score.errors_m)
    return frames.assign(
        error_m=score.errors_m,
        camera_error_m=np.where(is_fix | frames.true_lat.isna(), camera_errors_m, np.inf),
        right=score.is_right,
        wrong=score.is_wrong,
        imprecise=score.is_imprecise,
        recall_at_1=np.where(has_candidates, is_hit[0], np.nan),
        recall_at_5=np.where(has_candidates, is_hit.any(axis=0), np.nan),
        covered=np.where(frames.radius95_m.notna(), radial_errors_m <= frames.radius95_m, np.nan),
        inlier_ratio=(frames.inliers / frames.matches).where(is_fix),
    )


def _compute_distances_m(frames: pd.DataFrame, first_prefix: str, second_prefix: str) -> Array:
    """Return the geodesic distance between the `lat` and `lon` columns of two prefixes, or NaN if one is empty."""
    columns = (f"{prefix}{axis}" for prefix in (first_prefix, second_prefix) for axis in ("lon", "lat"))
    return np.array(WGS84.inv(*(frames[column].astype(float).tolist() for column in columns))[2])
