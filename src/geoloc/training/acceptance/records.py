"""Stored features of searches, so that refitting the acceptance model needs no new search."""

import gzip
import json
import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from geoloc.errors import GeolocError
from geoloc.frame import Frame
from geoloc.geometry.geodesy import SearchArea
from geoloc.locator import Locator
from geoloc.search.acceptance import AcceptanceModel, AcceptanceResult, CandidateFeatures, decide_acceptance
from geoloc.search.verify import Verification

RECORDING_THRESHOLD, RECORDING_MARGIN = 0.9995, 2.0
"""An exhaustive search continues to this confidence, always runs the second stage, and widens the other bounds by this
margin."""


def make_exhaustive_model(model: AcceptanceModel) -> AcceptanceModel:
    """Return `model` with bounds so wide that any plausible acceptance model can replay its search."""
    third_stage = model.third_stage and model.third_stage._replace(
        min_logit=model.third_stage.min_logit - RECORDING_MARGIN,
        max_logit=model.third_stage.max_logit + RECORDING_MARGIN,
    )
    reject_logit = model.hopeless - RECORDING_MARGIN
    return replace(model, hopeless=reject_logit, sure=math.inf, threshold=RECORDING_THRESHOLD, third_stage=third_stage)


@dataclass(frozen=True)
class TrialRecord:
    """The verified candidates of one search. The field names are keys in the stored file."""

    group: str
    """The flight or other origin, which is the unit of cross-validation."""
    on_map: bool
    """Whether the frame shows the searched area, and so should get a fix."""
    evidence: list[CandidateFeatures]
    sites: list[int]
    """Each candidate's cluster id."""
    right: list[bool | None]
    """Each candidate's label. None if it is too near the truth to label, or true but outside the search area."""
    rounds: list[int]
    """The number of verified candidates at the end of each round."""
    mirrored: list[CandidateFeatures]

    @classmethod
    def record_search(
        cls,
        locator: Locator,
        frame: Frame,
        group: str,
        on_map: bool,
        is_right: Callable[[Verification], bool | None],
        near: SearchArea | None = None,
    ) -> TrialRecord:
        """Search for `frame`, and label each verified candidate with `is_right`."""
        result = locator.trace(frame, near).search_result
        evidence, sites = (
            [candidate.features for candidate in result.verifications],
            [candidate.cluster_id for candidate in result.verifications],
        )
        right = [is_right(candidate) for candidate in result.verifications]
        return cls(group, on_map, evidence, sites, right, sorted(set(result.rounds)), result.mirrored)

    def replay_rounds(self, decision: AcceptanceModel) -> list[AcceptanceResult]:
        """Return the result of `decision` after each round, up to the one at which the search would stop."""
        acceptances = []
        for count in self.rounds:
            acceptances.append(decide_acceptance(self.evidence[:count], self.sites[:count], self.mirrored, decision))
            if acceptances[-1].is_final:
                break
        return acceptances

    def compute_max_wrong_confidence(self, decision: AcceptanceModel) -> float:
        """Return the highest confidence that `decision` gives a false best candidate in any round."""
        false_indices = [index for index, label in enumerate(self.right) if label is False]
        return max(
            (
                acceptance.confidence
                for acceptance in self.replay_rounds(decision)
                if acceptance.best_index in false_indices
            ),
            default=0,
        )

    def classify_outcome(self, decision: AcceptanceModel) -> str:
        """Return `refused`, `right`, `wrong`, or `near` if the accepted candidate has no label."""
        last = (self.replay_rounds(decision) or [AcceptanceResult()])[-1]
        if last.best_index is None or not last.accepted:
            return "refused"
        return {True: "right", False: "wrong", None: "near"}[self.right[last.best_index]]


def write_evidence(path: Path, trials: Iterable[TrialRecord]) -> None:
    """Write `trials` to `path` as gzipped JSON lines, with three decimals."""
    with gzip.open(path, "wt", encoding="utf-8") as file:
        for trial in trials:
            rounded = json.loads(json.dumps(asdict(trial)), parse_float=lambda text: round(float(text), 3))
            print(json.dumps(rounded, separators=(",", ":")), file=file)


def read_evidence(path: Path) -> list[TrialRecord]:
    """Return the trials that `write_evidence` wrote to `path`."""
    try:
        with gzip.open(path, "rt", encoding="utf-8") as file:
            return [
                TrialRecord(
                    **row | {key: list(map(CandidateFeatures.from_json, row[key])) for key in ("evidence", "mirrored")}
                )
                for row in map(json.loads, file)
            ]
    except (OSError, EOFError, ValueError, TypeError, KeyError) as error:
        raise GeolocError(f"{path} cannot be read as trials' evidence ({error})") from error
