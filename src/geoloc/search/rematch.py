"""Computes the final map correspondences of the accepted candidate.

A candidate that was rectified at a wrong pitch can be accepted although only one band of the frame matches. Its matches
then confirm that pitch, and the camera would be far off. Rectifying at other pitches detects this.
"""

import math
from dataclasses import replace

import numpy as np

from geoloc.arrays import Points
from geoloc.frame import Frame, Telemetry
from geoloc.geometry.camera import NADIR_PITCH_DEG
from geoloc.geometry.homography import apply, build_similarity, build_translation, compute_jacobian
from geoloc.geometry.matches import GroundMatches
from geoloc.geometry.rectify import Footprint
from geoloc.index.cells import CELL_PX, cells_to_pixels
from geoloc.index.reading import Index
from geoloc.matching.correlation import SEARCH_RADIUS_CELLS
from geoloc.matching.homography import KERNELS_PX, MIN_INLIERS, HomographyFit, is_valid_homography, refine_homography
from geoloc.matching.loftr_aerial import LoftrAerialMatcher
from geoloc.matching.matcher import MaskedImage, Matcher, Matches
from geoloc.matching.neighbours import match_mutual_nearest
from geoloc.search.align import Alignment, align_footprint, compute_view_window, select_level
from geoloc.search.hypotheses import compute_prior_footprint
from geoloc.search.refine import iterate_to_convergence, refine_matches, to_ground_matches
from geoloc.search.search import Search
from geoloc.search.verify import Verification
from geoloc.search.views import Query

PITCH_STEP_DEG, SHALLOWEST_PITCH_DEG = 21, -20
"""The matches can correct about half of a step."""
STRONG_MATCH_PITCH_STEP_DEG = 34
"""A strong match is one that was accepted without a large view. Its ground matches across a larger pitch error."""
MEAN_PROBABILITY_WEIGHT = 6
"""The classifier's logit favours large views, so an alignment's score adds this multiple of its mean probability."""
MIN_SCORE_GAIN = 0.8
"""A smaller gain at another pitch is noise."""
MIN_REALIGNED_LOGIT_GAIN = 0.4
"""Realignment drifts where part of the frame is featureless, so it must raise the verified view's logit by this. The
views may be at different levels, whose mean probabilities are not comparable."""
MIN_CONFIRMING_LOGIT = 6.0
"""A complete alignment confirms an untrusted pitch only from this logit of the match classifier. A narrow view can be
complete at a pitch that is 30° wrong."""
MAX_REALIGNMENTS = 5
"""Enough to converge from nadir to a pitch of -45°."""


def compute_final_matches(
    query: Query, verification: Verification, search: Search, matcher: Matcher | None
) -> GroundMatches | None:
    """Return the converged correspondences of `verification`, or None if `matcher` is given and finds too few."""
    alignment, fine, small = verification.last.alignment, verification.last.fine, verification.small
    index, verifier = search.index, search.matcher
    is_trusted = search.trusts_telemetry and query.frame.telemetry.pitch_deg is not None
    is_confirmed = small.alignment.is_complete and (
        is_trusted or small.features.classifier_logit >= MIN_CONFIRMING_LOGIT
    )
    if not is_confirmed and (tilted := _search_pitches(query, verification, verifier)):
        starts = (
            align_footprint(query, start, select_level(start, index), verifier)
            for start in (alignment.footprint, tilted)
        )
        realigned = [_realign_view(query, start, index, verifier) for start in starts if start]
        best = max(realigned, key=lambda other: other.coarse.log_odds, default=alignment)
        if best.coarse.log_odds > alignment.coarse.log_odds + MIN_REALIGNED_LOGIT_GAIN:
            alignment, fine = best, refine_matches(query, best, select_level(best.footprint, index), verifier)
    if matcher is None:
        return iterate_to_convergence(fine, verifier).ground_matches
    level = select_level(alignment.footprint, index, matcher.view_px)
    view = query.rectify_view(alignment.footprint, level)
    matches = matcher.match(
        MaskedImage(view.image, view.mask), MaskedImage(*level.read_image(compute_view_window(view)))
    )
    fit = refine_homography(matches, np.ones(len(matches.in_view)), np.eye(3), view.outline_px)
    if fit.inliers.sum() < MIN_INLIERS or not is_valid_homography(fit.view_to_map, view.outline_px):
        return None
    return to_ground_matches(view, level, matches, fit.view_to_map)


def _search_pitches(query: Query, verification: Verification, verifier: LoftrAerialMatcher) -> Footprint | None:
    """Return the footprint at the pitch step that matches best, or None if that is the pitch of `verification`.

    Only a strong match stops at a step without gain. A weak one often matches worse halfway to the true pitch.
    Any gain counts for a strong match, because its score is near saturation.
    """
    measured, is_strong = verification.small, verification.features.large is None
    step_deg, min_gain = (STRONG_MATCH_PITCH_STEP_DEG, 0) if is_strong else (PITCH_STEP_DEG, MIN_SCORE_GAIN)
    best = initial = measured.alignment
    for end_deg in (NADIR_PITCH_DEG, SHALLOWEST_PITCH_DEG):
        trial_deg = _estimate_pitch_deg(query.frame, initial.footprint)
        while abs(end_deg - trial_deg) > PITCH_STEP_DEG / 2:
            trial_deg += np.clip(end_deg - trial_deg, -step_deg, step_deg)
            footprint = _change_pitch(query.frame, best.footprint, measured.candidate.anchor, trial_deg)
            tilted = footprint and align_footprint(query, footprint, best.level, verifier)
            if tilted and _score_alignment(tilted) > _score_alignment(best):
                best = tilted
            elif is_strong:
                break
    return best.footprint if _score_alignment(best) > _score_alignment(initial) + min_gain else None


def _score_alignment(alignment: Alignment) -> float:
    return alignment.coarse.log_odds + MEAN_PROBABILITY_WEIGHT * float(alignment.coarse.probabilities.mean())


def _estimate_pitch_deg(frame: Frame, footprint: Footprint) -> float:
    _, down, forwards = footprint.unit_to_plane[2] @ np.linalg.inv(frame.intrinsics.unit_to_rays)
    return NADIR_PITCH_DEG + math.degrees(math.atan2(down, forwards))


def _change_pitch(frame: Frame, footprint: Footprint, anchor: Points, pitch_deg: float) -> Footprint | None:
    """Return the footprint at `pitch_deg` that shows the same ground at `anchor`, or None if that would be sky."""
    unit_to_plane = footprint.unit_to_plane
    tilted = compute_prior_footprint(
        replace(frame, telemetry=Telemetry(pitch_deg=pitch_deg, hfov_deg=frame.telemetry.hfov_deg))
    )
    if tilted.unit_to_plane[2] @ (*anchor, 1) <= 0:
        return None
    # Pitch does not affect the image's x direction, so that direction gives the heading and the scale.
    scaled_rotation = complex(*compute_jacobian(unit_to_plane, anchor)[:, 0]) / complex(
        *compute_jacobian(tilted.unit_to_plane, anchor)[:, 0]
    )
    tilted = tilted.apply_transform(build_similarity(abs(scaled_rotation), np.angle(scaled_rotation, deg=True)))
    tilted = tilted.apply_transform(
        build_translation(*apply(unit_to_plane, anchor) - apply(tilted.unit_to_plane, anchor))
    )
    return tilted if tilted.area_m2 < 4 * footprint.area_m2 else None  # Otherwise `anchor` is near the horizon.


def _realign_view(query: Query, alignment: Alignment, index: Index, verifier: LoftrAerialMatcher) -> Alignment:
    """Rectify and align again while the view's corners move by over a cell and the inlier fraction does not fall."""
    fit = _fit_mutual_matches(alignment)
    for _ in range(MAX_REALIGNMENTS):
        outline_px = alignment.view.outline_px
        moved_px = np.linalg.norm(apply(fit.view_to_map, outline_px) - outline_px, axis=1).mean()
        if moved_px < CELL_PX or not is_valid_homography(fit.view_to_map, outline_px):
            break
        footprint = alignment.view.compute_footprint(alignment.grid.pixels_to_plane @ fit.view_to_map)
        realigned = align_footprint(query, footprint, select_level(footprint, index), verifier)
        if realigned is None or _compute_inlier_fraction(
            refit := _fit_mutual_matches(realigned), realigned
        ) < _compute_inlier_fraction(fit, alignment):
            break
        alignment, fit = realigned, refit
    return alignment


def _fit_mutual_matches(alignment: Alignment) -> HomographyFit:
    """Fit a homography to mutual nearest neighbours, which have more range and less bias than the coarse matches."""
    margin, cells = 2 * SEARCH_RADIUS_CELLS, alignment.features
    patch = alignment.level.read_cells(compute_view_window(alignment.view, margin))
    in_view, in_patch = match_mutual_nearest(cells.queries, patch.valid_vectors)
    matches = Matches(cells_to_pixels(cells.positions[in_view]), cells_to_pixels(patch.positions[in_patch] - margin))
    kernels_px = 2 * KERNELS_PX  # These matches are only accurate to a whole cell.
    return refine_homography(
        matches, np.ones(len(in_view)), alignment.fit.view_to_map, alignment.view.outline_px, kernels_px
    )


def _compute_inlier_fraction(fit: HomographyFit, alignment: Alignment) -> float:
    return float((fit.errors_px < CELL_PX).sum() / alignment.valid.sum())
