"""Places the photos of one connected component: searches for seeds, grows blocks from them, and resolves conflicts."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import count, islice

import numpy as np

from geoloc.adjustment.block import Block, count_inliers
from geoloc.adjustment.evidence import MAX_PHOTO_SCORE
from geoloc.adjustment.fixes import build_block_fixes
from geoloc.adjustment.graph import TieGraph
from geoloc.adjustment.growth import TEST_SPACING, BlockGrowth
from geoloc.adjustment.map_checks import MapChecker
from geoloc.adjustment.mirroring import MATCHES_PER_MIRRORED, MirrorVotes
from geoloc.arrays import Matrix
from geoloc.geometry.rectify import Footprint
from geoloc.results import Fix, NoFix, RefusalCode, Result
from geoloc.search import refusals
from geoloc.search.search import MapEvidence, VerifiedCandidate

MIN_SEED_LOG_ODDS = -3.0
"""Nearly every photo has weaker candidates. They count only in a consensus."""
RETRY_MARGIN = 3.0
"""A rejected block is grown again from a seed whose log-odds are this much higher than its own seed's."""
SEARCH_RANGE = 0.75
"""Photos of an accepted block are also searched for alone where they are this many footprints from control."""
SEARCH_BATCH = 4
"""Photos are searched for this many at a time. It does not depend on the cores, so neither do the results."""
MIN_QUICK_COMPONENT_SIZE, MAX_QUICK_SEARCHES = 8, 32
"""A component of this size first looks for seeds with quick searches, which trust the telemetry. One seed can place all
its photos, but a photo that stays unplaced still needs its full search."""
MAX_OWN_MISCLOSURE = 0.3
"""A single tie contradicts a photo's own fix if they differ by this many footprints."""
MIN_CONSENSUS_PHOTOS = 4
"""Fewer photos cannot cover enough distinct ground."""
MIRROR_CHECKS = 3
"""This many photos of an accepted block are searched for flipped, at the cost of a quick search each."""
MIN_REFUTING_TESTS = 2
"""A fix that stands alone is dropped if this many photos that are tied to it were tested, and none confirms it."""


class ComponentPlacement:
    """`results` holds the outcome for each photo so far. Photos that it lacks have not been looked at."""

    def __init__(
        self,
        photos: Sequence[int],
        graph: TieGraph,
        checker: MapChecker,
        votes: MirrorVotes,
        advance: Callable[[int], object],
    ) -> None:
        """`votes` receives this component's. `advance` is called with the number of photos that are newly visited."""
        self._advance, self._visited = advance, set[int]()
        self.results: dict[int, Result] = {}
        self._graph, self._checker, self._votes, self._locator = graph, checker, votes, checker.search.locator
        # A random order spreads the first searches over the flight, however the photos are named.
        self._unsearched = dict.fromkeys(np.random.default_rng(0).permutation(photos).tolist())
        """The photos that have had no full search."""
        self._photos = set(photos)
        self._is_quick = len(photos) >= MIN_QUICK_COMPONENT_SIZE
        self._searches: dict[int, MapEvidence] = {}
        self._seeds: list[tuple[float, int, int, VerifiedCandidate]] = []
        self._seed_numbers = count()
        self._hypotheses: dict[int, list[tuple[Block, float]]] = defaultdict(list)
        """The blocks that have held each photo, with the log-odds from which a seed justifies growing them again."""
        self._placed: set[int] = set()
        self._anchored: set[int] = set()
        self._refuted: set[int] = set()
        self._small_blocks: list[BlockGrowth] = []
        self._growth: BlockGrowth | None = None

    def place_photos(self) -> None:
        """Try seeds until every photo is in an accepted block or has been searched for, and then a consensus."""
        if self._is_quick:
            self._search_for_seeds(list(self._unsearched)[:MAX_QUICK_SEARCHES])
            self._is_quick = False
        if self._unsearched.keys() - self._placed:
            sampled = self._checker.search.select_searched(self._unsearched)
            self._search_for_seeds(list(dict.fromkeys([*sampled, *self._unsearched])), len(sampled))
        unplaced = [photo for photo in self._searches if photo not in self._placed]
        if len(unplaced) >= MIN_CONSENSUS_PHOTOS and self._votes.mirrored.isdisjoint(self._visited):
            origin = max(unplaced, key=lambda photo: count_inliers(self._graph.ties_by_photo[photo]))
            growth, area_m2 = self._start_growth(self._placed), self._locator.index.area_m2
            if search_area := self._graph.photos[origin].search_area:
                area_m2 = min(area_m2, math.pi * search_area.radius_m**2)
            growth.grow_from_consensus(origin, self._searches, area_m2)
            self._check_mirroring(growth)
            self.finish_growth()
        for growth in self._small_blocks:
            self._adjust_lone_fixes(growth)

    def finish_growth(self) -> None:
        """Keep the block that is being grown, if it is accepted. After an interruption, this saves the work so far."""
        if (growth := self._growth) and growth.evidence.is_accepted:
            min_log_odds = self._locator.acceptance_model.min_log_odds
            self._store_fixes(growth, growth.evidence.compute_confidence(min_log_odds))
        self._growth = None

    def _store_fixes(self, growth: BlockGrowth, confidence: float) -> None:
        if adjustment := growth.finish_block():
            anchored = growth.block.cameras.keys() - growth.select_remote_photos(list(growth.block.cameras))
            fixes = build_block_fixes(growth.block, adjustment, self._locator.index, confidence)
            for photo, fix in fixes.items():
                self.results[photo] = self._resolve_conflicts(photo, fix, growth.block, photo in anchored)
                self._placed.add(photo)
            self._anchored |= anchored
            self._report_progress(growth.block.cameras)

    def _adjust_lone_fixes(self, growth: BlockGrowth) -> None:
        """Adjust those photos of a block that was not accepted whose own fixes agree with it. They carry no others."""
        block, confidences = growth.block, {}
        for photo in block.cameras.keys() - self._placed:
            fix = self.results[photo]
            if not (isinstance(fix, Fix) and fix.matches and block.agrees_with(photo, fix.matches)):
                continue
            if block.add_control(photo, fix.matches):
                confidences[photo] = fix.confidence or 0
        block.remove_photos(block.cameras.keys() - confidences.keys())
        self._store_fixes(growth, min(confidences.values(), default=0))

    def _search_for_seeds(self, photos: Sequence[int], first_batch_size: int = 0) -> None:
        """Search for those of `photos` that are still unplaced, and try their seeds after each batch."""
        unplaced = (photo for photo in photos if photo in self._unsearched and photo not in self._placed)
        while batch := list(islice(unplaced, first_batch_size or SEARCH_BATCH)):
            self._search_photos(batch)
            first_batch_size = 0
            while self._seeds:
                *_, photo, candidate = heapq.heappop(self._seeds)
                self._try_seed(photo, candidate)

    def _search_photos(self, photos: Sequence[int]) -> None:
        searches = self._checker.search_quickly(photos) if self._is_quick else self._search_fully(photos)
        for photo, found in zip(photos, searches, strict=True):
            self._report_progress([photo])
            self._searches[photo] = found
            if found.is_mirrored:
                self._votes.mirrored.add(photo)
            elif self._get_accepted(found) or photo not in self._placed:
                for candidate in found.candidates:
                    if candidate.log_odds >= MIN_SEED_LOG_ODDS:
                        heapq.heappush(self._seeds, (-candidate.log_odds, next(self._seed_numbers), photo, candidate))

    def _search_fully(self, photos: Sequence[int]) -> Iterator[MapEvidence]:
        """Yield the evidence of each photo's full search, whose result stands unless a block places the photo."""
        for photo, found in zip(photos, self._checker.search.search_photos(photos), strict=True):
            del self._unsearched[photo]
            if photo not in self._placed:
                self.results[photo] = result = found.result
                if isinstance(result, NoFix) and result.code == RefusalCode.NO_MATCH:
                    self.results[photo] = NoFix.from_code(RefusalCode.UNANCHORED, result.best_guess)
                elif isinstance(result, Fix):
                    self._votes.matched.add(photo)
                    if photo in self._refuted:
                        self._refute_fix(photo, result.unit_to_plane)
            yield found.evidence

    def _refute_fix(self, photo: int, unit_to_plane: Matrix) -> None:
        self._refuted.add(photo)
        self._votes.matched.discard(photo)
        self.results[photo] = NoFix.from_code(RefusalCode.CONTRADICTED, unit_to_plane)

    def _start_growth(self, excluded: Collection[int]) -> BlockGrowth:
        block = Block(self._graph, self._locator.index.terrain)
        self._growth = BlockGrowth(block, self._verify_photos, excluded)
        return self._growth

    def _verify_photos(self, predictions: Mapping[int, Footprint]) -> Iterator[MapEvidence]:
        assert self._growth
        evidence, check_mirror = self._growth.evidence, self._votes.may_be_mirrored(self._photos)
        if evidence.is_accepted:
            self._report_progress(self._growth.block.cameras)
        verifications = self._checker.verify_photos(predictions, check_mirror, evidence.is_conclusive)
        for photo, found in zip(predictions, verifications, strict=True):
            if found.is_mirrored:
                self._votes.mirrored.add(photo)
            elif self._get_accepted(found):
                self._votes.unmirrored.add(photo)
            yield found

    def _report_progress(self, photos: Iterable[int]) -> None:
        earlier_count = len(self._visited)
        self._visited.update(photos)
        self._advance(len(self._visited) - earlier_count)

    def _try_seed(self, photo: int, candidate: VerifiedCandidate) -> None:
        is_overruled = photo in self._anchored or (photo in self._placed and not self._is_accepted_alone(candidate))
        if is_overruled or self._is_tried(photo, candidate):
            return
        growth = self._start_growth(self._anchored)
        growth.grow_from_seed(photo, candidate)
        block = growth.block
        self._check_mirroring(growth)
        retry_log_odds = candidate.log_odds + RETRY_MARGIN
        if growth.evidence.is_accepted or retry_log_odds > MAX_PHOTO_SCORE:
            retry_log_odds = math.inf
        if not (growth.evidence.is_accepted or self._is_accepted_alone(candidate)):
            # A photo's own fix must still be tested against its neighbours.
            retry_log_odds = min(retry_log_odds, self._locator.acceptance_model.min_log_odds)
        for member in block.cameras:
            self._hypotheses[member].append((block, retry_log_odds))
        if growth.evidence.is_accepted:
            # Far from control, the block may have drifted or followed a false tie. A photo's own search shows either.
            unsearched = [member for member in block.cameras if member in self._unsearched]
            if self._is_quick:
                unsearched = [member for member in unsearched if member not in self._searches]
            remote = growth.select_remote_photos(unsearched, SEARCH_RANGE)
            self._search_photos(growth.select_spaced_photos(remote, (), TEST_SPACING))
            growth.correct_drift(self._searches)
        elif self._is_accepted_alone(candidate) and photo not in self._placed:
            if len(growth.matched) < 2 and len(growth.tested) > MIN_REFUTING_TESTS:
                self._refute_fix(photo, candidate.unit_to_plane)
            else:
                self._small_blocks.append(growth)
        self.finish_growth()

    def _is_tried(self, photo: int, candidate: VerifiedCandidate) -> bool:
        """Return whether an earlier block had `photo` at `candidate`, and need not be grown again from it."""
        return any(
            candidate.log_odds < retry_log_odds
            and photo in block.cameras
            and block.agrees_with(photo, candidate.matches)
            for block, retry_log_odds in self._hypotheses[photo]
        )

    def _check_mirroring(self, growth: BlockGrowth) -> None:
        """Count the matches of an accepted block, and search for flipped copies of a few photos that did not match."""
        if not growth.evidence.is_accepted:
            return
        self._votes.matched |= growth.matched
        if len(growth.matched) <= MATCHES_PER_MIRRORED * MIRROR_CHECKS:
            photos = [photo for photo in growth.tested if photo not in growth.matched][:MIRROR_CHECKS]
            for photo, found in zip(photos, self._checker.search_quickly(photos, flipped=True), strict=True):
                if self._get_accepted(found):
                    self._votes.mirrored.add(photo)

    def _get_accepted(self, found: MapEvidence) -> VerifiedCandidate | None:
        return next(filter(self._is_accepted_alone, found.candidates), None)

    def _is_accepted_alone(self, candidate: VerifiedCandidate) -> bool:
        return candidate.log_odds >= self._locator.acceptance_model.min_log_odds

    def _resolve_conflicts(self, photo: int, fix: Fix, block: Block, is_anchored: bool) -> Result:
        """Return `fix`, unless an earlier block, the photo's own search or its search area speaks against it."""
        earlier, own = self.results.get(photo), self._get_accepted(self._searches.get(photo, MapEvidence()))
        is_consistent = isinstance(earlier, Fix) and earlier.is_consistent_with(fix)
        if photo in self._placed and not is_anchored and not is_consistent:
            return NoFix.from_code(RefusalCode.CONTESTED)
        # A single tie is in no cycle that could confirm it, so it does not overrule the photo's own fix.
        has_single_tie = fix.source == "ties" and len(block.get_ties(photo)) < 2
        if has_single_tie and own and not block.agrees_with(photo, own.matches, MAX_OWN_MISCLOSURE):
            return NoFix.from_code(RefusalCode.CONTESTED)
        if refusals.is_outside(fix.position, self._graph.photos[photo].search_area, fix.radius95_m):
            return NoFix.from_code(RefusalCode.OUTSIDE_AREA)
        return fix
