"""Locates one photo: propose, verify, decide and solve."""

from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Self

from geoloc.frame import Frame, Telemetry
from geoloc.geometry.geodesy import SearchArea
from geoloc.geometry.rectify import Footprint
from geoloc.index.reading import Index
from geoloc.inputs.photos.reading import read_photo
from geoloc.matching.choice import open_matchers
from geoloc.matching.loftr_aerial import LoftrAerialMatcher
from geoloc.matching.matcher import Matcher
from geoloc.matching.names import DEFAULT_MATCHER
from geoloc.results import Fix, NoFix, RefusalCode
from geoloc.runtime.embedder import Embedder, open_second_embedder
from geoloc.runtime.threads import get_thread_count, limit_threads
from geoloc.search import refusals
from geoloc.search.acceptance import AcceptanceModel
from geoloc.search.candidates import Candidate
from geoloc.search.hypotheses import PRIOR_NAMES
from geoloc.search.polarity import search_both_polarities
from geoloc.search.propose import propose_candidates
from geoloc.search.refine import iterate_to_convergence
from geoloc.search.rematch import compute_final_matches
from geoloc.search.search import MapEvidence, Search, SearchResult
from geoloc.search.solve import solve_fix
from geoloc.search.views import Query
from geoloc.stopwatch import Stopwatch

Photo = Frame | str | PathLike[str]


@dataclass(frozen=True)
class Trace:
    """A result with the diagnostics of its search."""

    result: Fix | NoFix
    evidence: MapEvidence
    search_result: SearchResult
    """The full state of the search. It holds images, so it should not be sent between processes."""
    stage_ms: dict[str, float]


@dataclass
class PhotoLocator:
    """Locates photos in one index. It keeps no state between photos."""

    index: Index
    embedder: Embedder
    verifier: LoftrAerialMatcher
    acceptance_model: AcceptanceModel
    matcher: Matcher | None = None
    """The matcher that gives the final correspondences, if it is not `verifier`."""
    threads: int | None = None
    max_wrong_priors: int = len(PRIOR_NAMES)
    """How many of a photo's heading, height and pitch may be wrong at once. Fewer make a refusal faster."""
    trusts_telemetry: bool = False
    """Whether other photos have confirmed the telemetry, as in `Search`."""

    @classmethod
    def open(
        cls,
        index: str | PathLike[str],
        matcher: str = DEFAULT_MATCHER,
        matcher_weights: str | PathLike[str] | None = None,
        device: str = "auto",
        gpu_search: bool = False,
        threads: int | None = None,
    ) -> Self:
        """Open the index in the directory `index`, with its encoder and the matcher named `matcher`."""
        get_thread_count(threads)  # Reject an invalid count here instead of at the first photo.
        opened_index = Index(Path(index), gpu_search, device)
        embedder = Embedder(opened_index.encoder_path, device)
        verifier, final_matcher = open_matchers(matcher, Path(matcher_weights) if matcher_weights else None, device)
        return cls(
            opened_index,
            embedder,
            verifier,
            AcceptanceModel.from_weights(embedder.weights, verifier.weights),
            final_matcher,
            threads,
        )

    def open_sessions(self) -> None:
        """Open the inference sessions of all networks, which otherwise open at the first photo."""
        for network in (self.embedder.network, *self.verifier.networks.values()):
            network.get_session()
        if self.acceptance_model.third_stage:
            open_second_embedder(self.embedder.device).network.get_session()

    def locate(
        self, photo: Photo, near: SearchArea | None = None, telemetry: Telemetry | None = None, widen: bool = True
    ) -> Fix | NoFix:
        """Return where `photo` was taken, or why it was refused. An unreadable file raises `GeolocError`.

        `near` restricts the search, and `telemetry` overrides the photo's tags. With `widen` false, the search neither
        relaxes the telemetry priors nor checks for a mirrored photo, so it ends much sooner.
        """
        return self.trace(photo, near, telemetry, widen).result

    def trace(
        self, photo: Photo, near: SearchArea | None = None, telemetry: Telemetry | None = None, widen: bool = True
    ) -> Trace:
        """Return the result of `locate`, with the verified candidates and the time of each stage."""
        stopwatch, found = Stopwatch(), SearchResult([])
        search = Search(self.index, self.verifier, self.acceptance_model, near, self.trusts_telemetry)
        max_wrong_priors = self.max_wrong_priors if widen else 0

        def run_search(search: Search, query: Query) -> SearchResult:
            rounds = propose_candidates(query, self.index, near, max_wrong_priors)
            return search.run_rounds(query, rounds, check_mirror=max_wrong_priors > 0)

        with limit_threads(self.threads):
            with stopwatch("decode"):
                query = Query(to_frame(photo, telemetry or Telemetry()), self.embedder, stopwatch)
            if refusal := refusals.check_inputs(query.frame, near, self.index.grid):
                result: Fix | NoFix = NoFix.from_code(refusal)
            else:
                search, query, found = search_both_polarities(search, query, run_search)
                result = self._build_result(search, query, found)
        result = replace(result, file=query.frame.name, ms=stopwatch.elapsed_ms)
        evidence = found.extract_evidence(search.acceptance_model, result.matches if isinstance(result, Fix) else None)
        return Trace(result, evidence, found, dict(stopwatch.stage_ms))

    def verify_footprint(self, frame: Frame, footprint: Footprint, check_mirror: bool) -> MapEvidence:
        """Return the evidence that `frame` lies at `footprint`, weighed against its competitors as in a search.

        Its heading, height and pitch are ignored: a prediction from other photos agrees with them, true or not.
        """
        if not footprint.area_m2:
            return MapEvidence()
        frame = replace(frame, telemetry=Telemetry(hfov_deg=frame.telemetry.hfov_deg))
        query, candidate = (
            Query(frame, self.embedder, Stopwatch()),
            Candidate(footprint, 1, footprint.outline.mean(axis=0)),
        )
        search = Search(self.index, self.verifier, self.acceptance_model)
        run_search = partial(Search.run_rounds, rounds=[[candidate]], check_mirror=check_mirror)
        search, _, found = search_both_polarities(search, query, run_search)
        matches = iterate_to_convergence(found.best.last.fine, self.verifier).ground_matches if found.best else None
        return found.extract_evidence(search.acceptance_model, matches)

    def _build_result(self, search: Search, query: Query, found: SearchResult) -> Fix | NoFix:
        """Fit the camera to the accepted candidate in `found`, or return the refusal."""
        best_guess = found.best.last.fine.ground_matches.unit_to_plane if found.best else None
        if not (found.best and found.acceptance.accepted):
            return NoFix.from_code(refusals.classify_refusal(found.acceptance), best_guess)
        with query.stopwatch("solve"):
            matches = compute_final_matches(query, found.best, search, self.matcher)
            fix = solve_fix(query.frame, matches, self.index) if matches else None
        if fix is None or refusals.is_outside(fix.position, search.near, fix.radius95_m):
            return NoFix.from_code(RefusalCode.OUTSIDE_AREA if fix else RefusalCode.UNSOLVED, best_guess)
        return replace(fix, confidence=found.acceptance.confidence)


def to_frame(photo: Photo, telemetry: Telemetry) -> Frame:
    """Return `photo` as a frame, reading it if it is a path. `telemetry` overrides the photo's own."""
    if isinstance(photo, Frame):
        return replace(photo, telemetry=telemetry.fill_from(photo.telemetry))
    return read_photo(Path(photo), telemetry)
