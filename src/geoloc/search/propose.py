"""Retrieves candidates for each round of hypotheses."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from geoloc.geometry.geodesy import SearchArea
from geoloc.geometry.homography import apply
from geoloc.index.cells import CELL_PX
from geoloc.index.level import Level, Window
from geoloc.index.reading import Index
from geoloc.runtime.steerers import HEADING_STEP_DEG
from geoloc.search.candidates import Candidate, suppress_non_maxima, verify_peak
from geoloc.search.distractors import DISTRACTOR_COUNT
from geoloc.search.hypotheses import PRIOR_NAMES, RectificationParams, plan_rounds
from geoloc.search.reuse import mark_dominant_candidate
from geoloc.search.views import EmbeddedView, Features, Query
from geoloc.search.vote import cast_votes, find_peaks

PEAK_COUNT = 6
"""The number of peaks verified in a round, plus one for every three hypotheses. The true peak is rarely lower."""
MIN_VOTE_FRACTION = 0.5
"""A peak needs this fraction of the top peak's votes to be verified, so an easy frame verifies only one."""


def propose_candidates(
    query: Query, index: Index, near: SearchArea | None, max_wrong_priors: int = len(PRIOR_NAMES)
) -> Iterator[list[Candidate]]:
    """Yield each round's candidates, best first."""

    @cache
    def embed_view(params: RectificationParams) -> EmbeddedView:
        return query.embed_view(query.rectify_view(params.compute_footprint(query.frame)))

    for hypotheses in plan_rounds(query.frame, index.resolutions_m, max_wrong_priors):
        views, views_by_level = [embed_view(hypothesis.params) for hypothesis in hypotheses], defaultdict(list)
        with query.stopwatch("retrieve"):
            for view, (_, rotation_steps, level_index) in zip(views, hypotheses, strict=True):
                level = index.levels[level_index]
                views_by_level[level].append(view.compute_features(level, rotation_steps * HEADING_STEP_DEG))
            if len(hypotheses) == 1 and not hypotheses[0].rotation_steps and near is None:
                ((level, (features,)),) = views_by_level.items()
                candidates = _retrieve_for_single_view(views[0], features, level)
            else:
                candidates = _retrieve_candidates(views_by_level, near, PEAK_COUNT + len(hypotheses) // 3)
        yield candidates


def _retrieve_for_single_view(embedded: EmbeddedView, view: Features, level: Level) -> list[Candidate]:
    """Return the candidates of the unsteered `view` on the whole of `level`. They are also each other's distractors."""
    peaks = find_peaks(cast_votes([view], level, None), PEAK_COUNT)
    strong_count = sum(peak.votes >= MIN_VOTE_FRACTION * peaks[0].votes for peak in peaks)
    fitted = (verify_peak(view, level, peak.offset) for peak in peaks[: max(strong_count, 1 + DISTRACTOR_COUNT)])
    candidates = suppress_non_maxima(fitted, PEAK_COUNT)
    return candidates and [mark_dominant_candidate(candidates, embedded, view, level, peaks), *candidates[1:]]


def _retrieve_candidates(
    views_by_level: Mapping[Level, Sequence[Features]], near: SearchArea | None, peak_count: int
) -> list[Candidate]:
    """Return the candidates of the best `peak_count` peaks over all levels."""
    # A small level has higher random peaks, so votes are normalised by those of the level's last peak.
    ranked = []
    for level, views in views_by_level.items():
        peaks = find_peaks(
            cast_votes(views, level, _compute_visible_window(near, views, level) if near else None), peak_count
        )
        ranked += [(peak.votes / peaks[-1].votes, views[peak.view], level, peak.offset) for peak in peaks]
    ranked.sort(key=lambda entry: -entry[0])
    candidates = (verify_peak(*peak[1:]) for peak in ranked[:peak_count] if peak[0] >= MIN_VOTE_FRACTION * ranked[0][0])
    return suppress_non_maxima(candidates, PEAK_COUNT)


def _compute_visible_window(near: SearchArea, views: Sequence[Features], level: Level) -> Window:
    """Return the cells of `level` that a camera inside `near` could see in any of `views`."""
    grid, footprints = level.grid, [view.footprint for view in views]
    offsets = np.concatenate([footprint.outline_m - footprint.camera_m for footprint in footprints])
    range_px = CELL_PX * np.linalg.norm(offsets, axis=1).max()
    centre_px = apply(grid.plane_to_pixels, grid.plane.from_wgs84(near.lat, near.lon))
    corners_px = centre_px + (near.radius_m / grid.resolution_m + range_px) * np.array([[-1], [1]])
    return Window.from_points(np.clip(np.nan_to_num(corners_px), 0, (grid.width, grid.height)), margin=1)
