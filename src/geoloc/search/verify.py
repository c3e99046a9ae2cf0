"""Geometric verification: measures the features of a candidate, in the same way however it was proposed."""

import math
from dataclasses import dataclass, field, replace

from geoloc.arrays import Array
from geoloc.geometry.rectify import View
from geoloc.index.cells import CELL_PX, sample_mask_at_cells
from geoloc.index.level import Level
from geoloc.index.reading import Index
from geoloc.matching.loftr_aerial import LoftrAerialMatcher
from geoloc.search.acceptance import (
    MAX_VERIFIED_PER_ROUND,
    MIN_CLASSIFIER_LOGIT,
    RUNNER_UP_SCORE_FRACTION,
    AcceptanceModel,
    CandidateFeatures,
    ViewFeatures,
)
from geoloc.search.align import Alignment, align_view, select_view_levels
from geoloc.search.candidates import Candidate, verify_peak
from geoloc.search.distractors import DISTRACTOR_COUNT, Distractors, find_distractors
from geoloc.search.recheck import measure_correlations
from geoloc.search.refine import FineMatches, iterate_to_convergence, refine_matches
from geoloc.search.reuse import DominantCandidate
from geoloc.search.telemetry import compute_telemetry_agreement
from geoloc.search.views import EmbeddedView, Query


@dataclass(frozen=True)
class MeasuredView:
    """One view of a candidate, aligned with the map, and its features."""

    alignment: Alignment
    candidate: Candidate
    """With the aligned footprint."""
    distractors: Distractors
    fine: FineMatches

    @property
    def features(self) -> ViewFeatures:
        distractors = self.distractors
        counts = self.candidate.score, distractors.mean_score, distractors.mean_votes, self.fine.soft_inlier_count
        return ViewFeatures(self.alignment.coarse.log_odds, *map(math.log1p, counts))


@dataclass(frozen=True)
class Verification:
    """The verification of one candidate, with the views and feature maps that the final matching continues from."""

    cluster_id: int
    """The cluster id, which overlapping candidates share."""
    features: CandidateFeatures
    small: MeasuredView
    last: MeasuredView
    """The large view or, where that was not needed, the small one."""

    @property
    def candidate(self) -> Candidate:
        return self.last.candidate


@dataclass
class Verifier:
    """Verifies one frame's candidates, each only once."""

    query: Query
    index: Index
    matcher: LoftrAerialMatcher
    acceptance_model: AcceptanceModel
    verifications: list[Verification] = field(default_factory=list)
    _visited: list[Candidate] = field(default_factory=list)

    def verify_candidates(self, candidates: list[Candidate]) -> None:
        """Verify the leading `candidates`, which are sorted by score, and append the survivors to `verifications`."""
        for candidate in candidates[:MAX_VERIFIED_PER_ROUND]:
            is_leading = candidate.score >= RUNNER_UP_SCORE_FRACTION * candidates[0].score
            if is_leading and not any(map(candidate.is_duplicate_of, self._visited)):
                self._visited.append(candidate)
                if verification := self._verify_candidate(candidate):
                    self.verifications.append(verification)
                    self._visited.append(verification.candidate)

    def run_remaining_stages(self, index: int) -> None:
        """Add to the verification at `index` the features of any stages that its early acceptance skipped."""
        verification = self.verifications[index]
        model = self.acceptance_model.without_early_acceptance
        self.verifications[index] = self._run_later_stages(verification, model) or verification

    def _verify_candidate(self, candidate: Candidate) -> Verification | None:
        if not (levels := select_view_levels(candidate.footprint, self.index)):
            return None
        small_level, large_level = levels
        # The fine stage needs a view without the proposal's error, and rectifies one only at another level.
        if isinstance(candidate, DominantCandidate) and candidate.level is small_level is not large_level:
            small = self._measure_proposed_view(candidate, large_level)
        else:
            view = self.query.rectify_view(candidate.footprint, small_level)
            small = self._measure_view(view, small_level, large_level, DISTRACTOR_COUNT)
        if small is None:
            return None
        agreement = compute_telemetry_agreement(self.query.frame, small.candidate.footprint.unit_to_plane)
        cell_count = sample_mask_at_cells(small.fine.view.mask).sum()
        features = CandidateFeatures(agreement, math.log(cell_count), small.features)
        first_stage = Verification(len(self.verifications), features, small, small)
        if (verified := self._run_later_stages(first_stage, self.acceptance_model)) is None:
            return None
        overlapping = (other for other in self.verifications if verified.candidate.overlaps(other.candidate))
        return replace(verified, cluster_id=next(overlapping, verified).cluster_id)

    def _run_later_stages(self, verification: Verification, model: AcceptanceModel) -> Verification | None:
        """Return `verification` with the further features that `model` needs, or None if its large view fails."""
        features, last = verification.features, verification.last
        if model.needs_second_stage(features) and features.large is None:
            if (large := self._measure_large_view(verification.small)) is None:
                return None
            features, last = features._replace(large=large.features), large
        if model.needs_third_stage(features) and features.correlations is None:
            with self.query.stopwatch("match"):
                converged = iterate_to_convergence(last.fine, self.matcher)
                features = features._replace(correlations=measure_correlations(converged, self.query.embedder))
            last = replace(last, fine=converged)
        return replace(verification, features=features, last=last)

    def _measure_proposed_view(self, candidate: DominantCandidate, fine_level: Level) -> MeasuredView | None:
        if (alignment := self._align_view(candidate.embedded, candidate.level)) is None:
            return None
        aligned = Candidate(alignment.footprint, candidate.score, candidate.anchor)
        fine = refine_matches(self.query, alignment, fine_level, self.matcher)
        return MeasuredView(alignment, aligned, candidate.distractors, fine)

    def _measure_large_view(self, small: MeasuredView) -> MeasuredView | None:
        level = small.fine.level
        # A false candidate is the best of many peaks, so in a close case its distractors must be too.
        peak_count = 3 * DISTRACTOR_COUNT
        if level is small.alignment.level:
            return self._measure_view(
                self.query.rectify_view(small.candidate.footprint, level), level, level, peak_count
            )
        return self._measure_view(small.fine.view, level, level, peak_count, small.fine.feature_maps)

    def _measure_view(
        self, view: View, level: Level, fine_level: Level, peak_count: int, feature_maps: list[Array] | None = None
    ) -> MeasuredView | None:
        """Align `view` at `level` and refine it at `fine_level`, with the fine stage's `feature_maps` if known."""
        if (alignment := self._align_view(self.query.embed_view(view), level)) is None:
            return None
        with self.query.stopwatch("retrieve"):
            if (own := verify_peak(alignment.features, level, view.corner_px // CELL_PX)) is None:
                return None
            aligned = replace(own, footprint=alignment.footprint)
            distractors = find_distractors(alignment, aligned, peak_count)
        fine = refine_matches(self.query, alignment, fine_level, self.matcher, feature_maps)
        return MeasuredView(alignment, aligned, distractors, fine)

    def _align_view(self, embedded: EmbeddedView, level: Level) -> Alignment | None:
        """Return the alignment of `embedded` at `level`, unless it fails or the match classifier rejects it."""
        alignment = align_view(self.query, embedded, level, self.matcher)
        return alignment if alignment and alignment.coarse.log_odds >= MIN_CLASSIFIER_LOGIT else None
