"""Decides which photos of a flight are mirrored.

Mirrored photos of a symmetrical structure match its other end, and their ties agree with that. But no tie joins a
mirrored photo to one that is not, so the photos of a connected component vote together.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from geoloc.adjustment.graph import TieGraph

MATCHES_PER_MIRRORED = 8
"""In a component, one mirrored photo outweighs this many that match as they are."""
MIN_CONFIRMING_MATCHES = 2
"""A component with fewer matches, and a photo with no tie, follow the majority of their camera's photos."""
MIN_UNMIRRORED_PHOTOS = 4
"""Once this many photos of a component are accepted against their mirror images, the others need no such comparison."""


@dataclass
class MirrorVotes:
    """The photos that match the map when they are flipped, and those that match it as they are."""

    mirrored: set[int] = field(default_factory=set)
    matched: set[int] = field(default_factory=set)
    unmirrored: set[int] = field(default_factory=set)
    """The photos whose verification would be accepted on its own."""

    def may_be_mirrored(self, component: set[int]) -> bool:
        """Return whether the verifications of `component` must still compare each photo with its mirror image."""
        return len(self.unmirrored & component) < MIN_UNMIRRORED_PHOTOS or not self.mirrored.isdisjoint(component)

    def find_mirrored_photos(self, graph: TieGraph) -> set[int]:
        """Return the photos of `graph` that must not get a fix."""
        refused, confirmed = set[int](), set[int]()
        for component in map(set, graph.components):
            match_count = len(self.matched & component)
            if MATCHES_PER_MIRRORED * len(self.mirrored & component) >= max(match_count, 1):
                refused |= component
            elif match_count >= MIN_CONFIRMING_MATCHES:
                confirmed |= component
        photos_by_lens: dict[Hashable, set[int]] = defaultdict(set)
        for photo, info in graph.photos.items():
            photos_by_lens[info.lens_key].add(photo)
        for photos in photos_by_lens.values():
            if len(self.mirrored & photos) > len(self.matched & (photos - refused)):
                refused |= photos - confirmed
        return refused
