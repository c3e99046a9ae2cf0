"""Simulated maps, which are mosaics of sites, and trials on them with on-map and off-map frames."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from geoloc.arrays import Image, Matrix, Points
from geoloc.frame import Frame
from geoloc.geometry.geodesy import LocalPlane
from geoloc.geometry.grid import Grid
from geoloc.geometry.homography import apply, build_translation
from geoloc.index.build import build_index
from geoloc.index.reading import Index
from geoloc.search.candidates import Candidate
from geoloc.synthetic.rasters import write_map
from geoloc.training.augmentation.pipeline import Augmentation
from geoloc.training.data.split import WeightedSites
from geoloc.training.simulation.frames import FRAME_SIZE, RESOLUTION_M, SITE_PX, simulate_site_frame


@dataclass(frozen=True)
class SimulatedTrial:
    """A simulated frame and its ground truth."""

    frame: Frame
    unit_to_plane: Matrix | None = None
    """The true homography at height 0. None where the frame is mirrored, or shows sites that are not on the map."""
    parallax_m: Points | None = None
    """(rows, columns, 2): the offset from `unit_to_plane` to the point that each pixel shows."""

    def is_true_candidate(self, candidate: Candidate) -> bool:
        """Return whether `candidate` puts its anchor at the true position, at height 0 or on the raised surface."""
        if self.unit_to_plane is None:
            return False
        anchor = candidate.anchor[None]
        positions_m = apply(self.unit_to_plane, anchor), self.locate_points(anchor)
        errors_m = np.linalg.norm(np.array(positions_m) - apply(candidate.footprint.unit_to_plane, anchor), axis=-1)
        return bool(errors_m.min() < candidate.tolerance_m)

    def locate_points(self, points_unit: Points) -> Points | None:
        """Return the true position on the plane of each of `points_unit`, or None for an off-map frame."""
        if self.unit_to_plane is None or self.parallax_m is None:
            return None
        columns, rows = (points_unit * FRAME_SIZE).clip(0, np.subtract(FRAME_SIZE, 1)).astype(int).T
        return apply(self.unit_to_plane, points_unit) + self.parallax_m[rows, columns]


class SimulatedMap:
    """An indexed mosaic of sites at one date, with other dates of them and further sites that are not on it."""

    def __init__(
        self, sites: WeightedSites, max_side: int, encoder: Path, directory: Path, rng: np.random.Generator
    ) -> None:
        """Index a mosaic of up to `max_side` × `max_side` of `sites` with `encoder`, in `directory`."""
        site_count = len(sites.sites)
        side = max(min(max_side, math.isqrt(site_count - 1)), 1)  # At least one site stays off the map.
        # The sites are consecutive in `sites`, so that they are hard negatives for each other.
        first = sites.draw_index(rng) - side**2 // 2
        indices = (first + rng.permutation(min(side * (side + 2), site_count))) % site_count
        dates = [rng.permutation(np.stack(sites.sites[index].load())) for index in indices]
        map_images, frame_images = (np.array([_resize_site(images[date]) for images in dates]) for date in (0, -1))
        shape = side, side, SITE_PX, SITE_PX, 3
        self._on_map = frame_images[: side**2].reshape(shape)
        self._off_map = frame_images[side**2 :] if site_count > 1 else np.zeros_like(frame_images)
        half_m = side * SITE_PX * RESOLUTION_M / 2
        self._grid = Grid(LocalPlane(0, 0), RESOLUTION_M, -half_m, half_m, side * SITE_PX, side * SITE_PX)
        write_map(directory / "map.tif", _join_sites(map_images[: side**2].reshape(shape)), self._grid)
        build_index(directory / "map.tif", directory / "index", encoder=encoder, device="cpu")
        self.index = Index(directory / "index")

    def simulate_trial(
        self, augmentation: Augmentation, off_map_fraction: float, rng: np.random.Generator
    ) -> SimulatedTrial:
        """Return a random trial. Half of the off-map frames are mirrored, and half show sites that are off the map."""
        is_on_map = rng.random() >= off_map_fraction
        is_mirrored = not is_on_map and rng.random() < 0.5
        side = len(self._on_map)
        row, column = rng.integers(side, size=2).tolist()
        neighbourhood, unrelated = self._off_map[rng.integers(len(self._off_map), size=(2, 3, 3))]
        if is_on_map or is_mirrored:
            for down, right in np.ndindex(3, 3):
                if 0 <= row + down - 1 < side and 0 <= column + right - 1 < side:
                    neighbourhood[down, right] = self._on_map[row + down - 1, column + right - 1]
        simulated = simulate_site_frame(_join_sites(neighbourhood), _join_sites(unrelated), augmentation, rng)
        frame = simulated.frame
        if not is_on_map:
            return SimulatedTrial(replace(frame, image=frame.image[:, ::-1].copy()) if is_mirrored else frame)
        square = self._grid.window(column * SITE_PX, row * SITE_PX, SITE_PX, SITE_PX)
        to_index = build_translation(*self.index.grid.plane.from_wgs84(square.plane.lat, square.plane.lon))
        parallax_m = simulated.parallax_px * (RESOLUTION_M, -RESOLUTION_M)
        return SimulatedTrial(frame, to_index @ square.pixels_to_plane @ simulated.unit_to_site, parallax_m)


def _resize_site(image: Image) -> Image:
    side = min(image.shape[:2])
    method = cv2.INTER_AREA if side > SITE_PX else cv2.INTER_CUBIC
    return cv2.resize(image[:side, :side], (SITE_PX, SITE_PX), interpolation=method)


def _join_sites(sites: Image) -> Image:
    """Return the mosaic of `sites`, which is (rows, columns, `SITE_PX`, `SITE_PX`, 3)."""
    return sites.swapaxes(1, 2).reshape(len(sites) * SITE_PX, -1, 3)
