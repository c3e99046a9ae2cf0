"""The search for one frame: propose, verify and decide, round by round, until a candidate is accepted."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from geoloc.arrays import Matrix
from geoloc.geometry.geodesy import SearchArea
from geoloc.geometry.matches import GroundMatches
from geoloc.index.reading import Index
from geoloc.matching.loftr_aerial import LoftrAerialMatcher
from geoloc.search.acceptance import (
    COMPETITOR_SCORE_FRACTION,
    MIN_PROMINENCE,
    MIN_STEERED_MIRROR_LOGIT,
    MIRRORED_SCORE_FRACTION,
    AcceptanceModel,
    AcceptanceResult,
    CandidateFeatures,
    compute_contested_log_odds,
    decide_acceptance,
)
from geoloc.search.candidates import Candidate
from geoloc.search.distractors import DISTRACTOR_COUNT
from geoloc.search.hypotheses import find_missing_priors
from geoloc.search.mirror import find_mirrored_candidates
from geoloc.search.verify import MeasuredView, Verification, Verifier
from geoloc.search.views import Query


@dataclass(frozen=True)
class VerifiedCandidate:
    """What the search passes on about one candidate, accepted or not. It holds no image, and pickles to about 10 kB."""

    matches: GroundMatches
    """The map correspondences from the verification, including outliers."""
    log_odds: float
    """That the candidate is correct, against its competitors, the frame's mirror image and no match at all."""

    @property
    def unit_to_plane(self) -> Matrix:
        """The verified homography."""
        return self.matches.unit_to_plane


@dataclass(frozen=True)
class MapEvidence:
    """What the map says about one photo."""

    candidates: list[VerifiedCandidate] = field(default_factory=list)
    """Every verified candidate, accepted or not, the most probable first."""
    is_mirrored: bool = False


@dataclass
class SearchResult:
    """The full state of a search, including the rectified views."""

    verifications: list[Verification]
    acceptance: AcceptanceResult = field(default_factory=AcceptanceResult)
    proposals: list[Candidate] = field(default_factory=list)
    """All proposals, verified or not."""
    rounds: list[int] = field(default_factory=list)
    """The number of verified candidates at the end of each round."""
    mirrored: list[CandidateFeatures] = field(default_factory=list)
    """The features of the candidates of the frame's mirror image."""

    @property
    def best(self) -> Verification | None:
        return None if self.acceptance.best_index is None else self.verifications[self.acceptance.best_index]

    def extract_evidence(self, model: AcceptanceModel, best_matches: GroundMatches | None) -> MapEvidence:
        """Return the verified candidates without their images. `best_matches` replace those of the best candidate."""
        features, cluster_ids = (
            [verification.features for verification in self.verifications],
            [verification.cluster_id for verification in self.verifications],
        )
        log_odds = compute_contested_log_odds(features, cluster_ids, self.mirrored, model).tolist()
        candidates = (
            VerifiedCandidate(
                (verification is self.best and best_matches) or verification.last.fine.ground_matches, logit
            )
            for verification, logit in zip(self.verifications, log_odds, strict=True)
        )
        return MapEvidence(sorted(candidates, key=lambda candidate: -candidate.log_odds), self.acceptance.mirrored)


@dataclass(frozen=True)
class Search:
    """Searches one index, or only the part of it that is visible from `near`."""

    index: Index
    matcher: LoftrAerialMatcher
    acceptance_model: AcceptanceModel
    near: SearchArea | None = None
    trusts_telemetry: bool = False
    """Whether other photos have confirmed the telemetry, so that the first round rarely misses the true candidate."""

    def run_rounds(self, query: Query, rounds: Iterable[list[Candidate]], check_mirror: bool) -> SearchResult:
        """Verify the candidates of each of `rounds` until the result is final."""
        verifier = Verifier(query, self.index, self.matcher, self.acceptance_model)
        result, checked_index = SearchResult(verifier.verifications), None
        is_selective = self.trusts_telemetry and not find_missing_priors(query.frame.telemetry)
        for round_index, candidates in enumerate(rounds):
            result.proposals += candidates
            verifier.verify_candidates(_select_prominent(candidates) if is_selective and round_index else candidates)
            self._update_acceptance(result)
            best_index = result.acceptance.best_index
            if best_index is not None and best_index != checked_index and result.acceptance.needs_competitor_check:
                checked_index, best = best_index, result.verifications[best_index]
                view = best.last
                competitors = _select_competitors(view.distractors.candidates, view, COMPETITOR_SCORE_FRACTION)
                verifier.verify_candidates(list(filter(self._is_in_search_area, competitors)))
                # This runs at any confidence: a symmetrical building matches its mirror image well.
                if check_mirror:
                    result.mirrored += self._verify_mirror_image(query, best)
                if any(features.large for features in result.mirrored):
                    verifier.run_remaining_stages(best_index)
                self._update_acceptance(result)
            result.rounds.append(len(result.verifications))
            if result.acceptance.is_final:
                break
        return result

    def _update_acceptance(self, result: SearchResult) -> None:
        features = [verification.features for verification in result.verifications]
        cluster_ids = [verification.cluster_id for verification in result.verifications]
        result.acceptance = decide_acceptance(features, cluster_ids, result.mirrored, self.acceptance_model)

    def _verify_mirror_image(self, query: Query, best: Verification) -> list[CandidateFeatures]:
        is_strong = self.acceptance_model.compute_first_stage_logit(best.features) >= MIN_STEERED_MIRROR_LOGIT
        candidates = find_mirrored_candidates(query, best.small.alignment, is_strong or self.trusts_telemetry)
        if not (competitors := _select_competitors(candidates, best.small, MIRRORED_SCORE_FRACTION)):
            return []
        verifier = Verifier(query.mirrored, self.index, self.matcher, self.acceptance_model.without_early_acceptance)
        for competitor in competitors:  # Even a distant runner-up, as a symmetrical building matches in several ways.
            verifier.verify_candidates([competitor])
        # The axis of the flip is unknown, so the heading cannot count against a mirror image.
        min_agreement = best.features.telemetry_agreement
        return [
            other.features._replace(telemetry_agreement=max(other.features.telemetry_agreement, min_agreement))
            for other in verifier.verifications
        ]

    def _is_in_search_area(self, candidate: Candidate) -> bool:
        if self.near is None:
            return True
        centre_m = self.index.grid.plane.from_wgs84(self.near.lat, self.near.lon)
        return math.dist(candidate.footprint.camera_m, centre_m) <= self.near.radius_m + candidate.tolerance_m


def _select_prominent(candidates: list[Candidate]) -> list[Candidate]:
    """Return the first of the sorted `candidates` if it has `MIN_PROMINENCE`, and otherwise none."""
    scores = [candidate.score for candidate in candidates[1 : 1 + DISTRACTOR_COUNT]]
    return [best for best in candidates[:1] if best.score * len(scores) >= MIN_PROMINENCE * sum(scores)]


def _select_competitors(candidates: list[Candidate], view: MeasuredView, min_fraction: float) -> list[Candidate]:
    return [other for other in candidates if other.score >= min_fraction * view.candidate.score]
