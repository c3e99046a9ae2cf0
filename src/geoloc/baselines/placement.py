"""The interface of a baseline, and its result."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from geoloc.arrays import Mask, Matrix, Points
from geoloc.frame import Frame
from geoloc.geometry.grid import Grid
from geoloc.geometry.homography import apply
from geoloc.matching.homography import fit_homography
from geoloc.matching.matcher import Matches


@dataclass(frozen=True)
class Placement:
    """A baseline's unverified estimate of a frame's homography. The arrays are empty if it uses no point matches."""

    unit_to_plane: Matrix
    in_unit: Points = field(default_factory=lambda: np.zeros((0, 2)))
    on_plane_m: Points = field(default_factory=lambda: np.zeros((0, 2)))
    inliers: Mask = field(default_factory=lambda: np.zeros(0, bool))


class Baseline(Protocol):
    """A method that searches a whole map. `locate` returns `None` if it has no estimate."""

    def locate(self, frame: Frame) -> Placement | None: ...


def fit_placement(matches: Matches, unit_to_view: Matrix, grid: Grid) -> Placement | None:
    """Fit a homography to `matches` with USAC_MAGSAC, or return `None`. `matches.in_map` is in pixels of `grid`."""
    if (fit := fit_homography(matches)) is None:
        return None
    return Placement(
        grid.pixels_to_plane @ fit.view_to_map @ unit_to_view,
        apply(np.linalg.inv(unit_to_view), matches.in_view),
        apply(grid.pixels_to_plane, matches.in_map),
        fit.inliers,
    )
