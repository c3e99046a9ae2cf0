"""Proposes a candidate for a frame's mirror image. A mirrored photo of a symmetrical building matches its other end."""

import math

import numpy as np

from geoloc.geometry.homography import build_similarity, compute_jacobian
from geoloc.index.cells import CELL_PX
from geoloc.runtime.steerers import HEADING_STEP_DEG
from geoloc.search.acceptance import MAX_VERIFIED_PER_ROUND
from geoloc.search.align import Alignment
from geoloc.search.candidates import Candidate, suppress_non_maxima, verify_peak
from geoloc.search.telemetry import contradicts_telemetry
from geoloc.search.views import EmbeddedView, Query
from geoloc.search.vote import cast_votes, find_peaks

PEAK_COUNT, UNSTEERED_PEAK_COUNT = 3, 6
"""The peaks that are fitted where the frame itself matches only in part, and where each heading has its own view."""
_CELLS_TO_PLANE_PX = np.diag([CELL_PX, -CELL_PX, 1.0])


def find_mirrored_candidates(query: Query, alignment: Alignment, may_steer: bool) -> list[Candidate]:
    """Return the best candidates for the mirror image of the frame, at the scale and pitch of `alignment`.

    With `may_steer`, one view serves every heading. That is several times faster, but misses weak matches.
    """
    level, rotations_deg = alignment.level, _list_rotations_deg(query, alignment)
    first_deg = rotations_deg[0]

    def embed_mirror_image(rotation_deg: float) -> EmbeddedView:
        footprint = alignment.embedded.compute_footprint(first_deg, mirrored=True)
        cells_to_view = build_similarity(1, first_deg - rotation_deg) @ _CELLS_TO_PLANE_PX
        return query.embed_view(query.mirrored.rectify_view(footprint.apply_transform(cells_to_view)))

    if not may_steer:
        views = [embed_mirror_image(angle).compute_features(level) for angle in rotations_deg]
        peak_count = UNSTEERED_PEAK_COUNT
    elif alignment.is_complete:  # Only a strong match could compete, and a steered view finds that.
        views = [alignment.embedded.compute_features(level, angle, mirrored=True) for angle in rotations_deg]
        peak_count = 1
    else:
        embedded = embed_mirror_image(first_deg)
        views = [embedded.compute_features(level, angle - first_deg) for angle in rotations_deg]
        peak_count = PEAK_COUNT
    with query.stopwatch("retrieve"):
        peaks = find_peaks(cast_votes(views, level, None), peak_count)
        candidates = (verify_peak(views[peak.view], level, peak.offset) for peak in peaks)
        return suppress_non_maxima(candidates, 1 if may_steer else MAX_VERIFIED_PER_ROUND)


def _list_rotations_deg(query: Query, alignment: Alignment) -> list[float]:
    """Return the rotation of the mirrored view for each heading that it could have."""
    view, heading_deg, (height, width) = alignment.view, query.frame.telemetry.heading_deg, query.frame.image.shape[:2]
    has_heading = heading_deg is not None and not contradicts_telemetry(query.frame, alignment.footprint.unit_to_plane)
    across, down = compute_jacobian(view.unit_to_view, view.footprint.outline.mean(axis=0))[:, 0]
    first_deg = math.degrees(math.atan2(down, across)) + (heading_deg or 0)
    # A vertical flip is a horizontal flip rotated by 180°. A transposition is one rotated by 90°, and so is portrait.
    step_deg = (180 if alignment.is_complete and width > height else 90) if has_heading else HEADING_STEP_DEG
    return [first_deg + angle for angle in range(0, 360, step_deg)]
