"""The type that every source of training imagery returns."""

from collections.abc import Callable
from dataclasses import dataclass

from geoloc.arrays import Image


@dataclass(frozen=True)
class Site:
    """A piece of ground that no other site overlaps, seen at one date or several."""

    name: str
    resolution_m: float
    load: Callable[[], list[Image]]
    """Returns one aligned RGB image per date, all of one size. Several threads may call it at once."""
    is_independent: bool = True
    """False for a held-out frame of a flight that overlaps an independent one. Confidence intervals omit it."""
