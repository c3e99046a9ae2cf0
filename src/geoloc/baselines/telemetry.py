"""Rectification of a frame by its telemetry, for the methods that assume a known heading and scale."""

import logging
from collections.abc import Iterator, Sequence
from itertools import product

from geoloc.frame import Frame
from geoloc.geometry.homography import build_similarity
from geoloc.geometry.rectify import Footprint, Rectifier, View
from geoloc.search.hypotheses import compute_prior_footprint

logger = logging.getLogger(__name__)


def estimate_footprint(frame: Frame) -> Footprint | None:
    """Return the footprint that the telemetry of `frame` implies at the origin, or `None` if it is incomplete."""
    telemetry = frame.telemetry
    if telemetry.heading_deg is None or telemetry.height_m is None or telemetry.hfov_deg is None:
        logger.warning(
            "%s is not located: this baseline needs heading_deg, height_m and hfov_deg", frame.name or "a frame"
        )
        return None
    footprint = compute_prior_footprint(frame)
    return footprint if footprint.area_m2 else None


def rectify_variants(
    frame: Frame, footprint: Footprint, resolution_m: float, rotations_deg: Sequence[float], scales: Sequence[float]
) -> Iterator[View]:
    """Yield `frame` rectified by `footprint`, after each combination of `rotations_deg` and `scales`."""
    rectifier = Rectifier(frame.image)
    for rotation_deg, scale in product(rotations_deg, scales):
        yield rectifier.rectify_view(footprint.apply_transform(build_similarity(scale, rotation_deg)), resolution_m)
