"""Builds the fixes of an adjusted block, with radii from the adjustment's covariance."""

import math
from dataclasses import replace

import numpy as np

from geoloc.adjustment.adjust import BlockAdjustment
from geoloc.adjustment.block import Block
from geoloc.adjustment.bundle import Parameters, Priors
from geoloc.adjustment.features import image_to_unit
from geoloc.adjustment.relief import estimate_relief
from geoloc.arrays import Array
from geoloc.geometry.camera import INTRINSICS, PARAMETER_COUNT, Camera, Intrinsics
from geoloc.geometry.ground import GroundModel, PropagatedError
from geoloc.geometry.radius import SIGMAS_IN_INTERVAL95
from geoloc.index.reading import Index
from geoloc.results import Fix, TiePoints, build_fix
from geoloc.search.solve import MAX_RADIUS_HEIGHTS

BASE_INFLATION, RELIEF_INFLATION = 1.5, 15
"""The adjustment takes the errors of control points to be independent, but relief displaces many of them together. So
sigmas are multiplied by the first number, plus the second times the relief in flying heights."""
MAX_FOCAL_BIAS = 0.3
"""Over hills, the prior of level ground can bias the log of the focal length by this much."""
MAX_RELIEF = 0.3
"""In flying heights. A tie point farther from the surface has too little parallax to be measured."""
MIN_RELIEF_SIGMA = 0.01
"""In flying heights. Tie points sample the dominant plane, so they understate how far other objects stand above it."""
MAX_SLOPE = math.radians(25)
"""A reported tilt that is farther from the adjusted one is taken to be wrong."""
SLOPE_SIGMA_FRACTION = 0.7
"""The sigma of a camera's shift by a slope, as a fraction of the shift that the reported tilts imply."""


def build_block_fixes(block: Block, adjustment: BlockAdjustment, index: Index, confidence: float) -> dict[int, Fix]:
    """Return the fix of each photo of `block`, whose last global adjustment is `adjustment`."""
    parameters, problem = adjustment.parameters, adjustment.problem
    covariances = adjustment.estimate_covariances()[:, :PARAMETER_COUNT, :PARAMETER_COUNT]
    ties = problem.observations.select_rows(~problem.priors.is_control[problem.observations.point_indices])
    points_m = parameters.points_m[ties.point_indices]
    flying_heights_m = parameters.centres_m[:, 2] - [block.ground_heights_m[photo] for photo in adjustment.photos]
    tie_points_m = parameters.points_m[~problem.priors.is_control]
    relief = None if index.terrain else estimate_relief(tie_points_m, np.median(flying_heights_m), index.grid.plane)
    surface = index.terrain or relief
    assert surface
    max_deviations_m = MAX_RELIEF * flying_heights_m[ties.photo_indices]
    deviations_m = np.minimum(np.abs(points_m[:, 2] - surface(points_m[:, :2])), max_deviations_m)
    relative_relief = np.sqrt(np.mean((deviations_m / flying_heights_m[ties.photo_indices]) ** 2))
    covariances *= (BASE_INFLATION + RELIEF_INFLATION * relative_relief) ** 2
    order = np.argsort(ties.photo_indices, kind="stable")
    rows_by_photo: list[Array] = np.split(
        order, np.searchsorted(ties.photo_indices[order], range(1, len(adjustment.photos)))
    )
    tilt_errors = dict(zip(adjustment.photos, _compute_tilt_errors(parameters, problem.priors), strict=True))
    fixes = {}
    for photo, rows, covariance, height_m in zip(
        adjustment.photos, rows_by_photo, covariances, flying_heights_m, strict=True
    ):
        if height_m <= 0 or not len(rows):
            continue
        camera, info = replace(block.cameras[photo], covariance=covariance), block.graph.photos[photo]
        relief_sigma_m = float(np.hypot(np.sqrt(np.mean(deviations_m[rows] ** 2)), MIN_RELIEF_SIGMA * height_m))
        error = PropagatedError(camera, surface, relief_sigma_m, points_m[rows, :2].mean(axis=0))
        neighbours = tuple(sorted(tie.get_other(photo) for tie in block.get_ties(photo)))
        if not index.terrain:
            covariance = _cover_stated_lens(camera, info.intrinsics)
            # The adjustment levels the ground, so a slope tilts and moves the nearby cameras, but not what they see.
            slope = np.mean([tilt_errors[member] for member in (photo, *neighbours)], axis=0)
            shift_m = np.pad(SLOPE_SIGMA_FRACTION * height_m * slope, (0, PARAMETER_COUNT - 2))
            camera = replace(camera, covariance=covariance + np.outer(shift_m, shift_m))
        unit_to_plane = block.compute_footprint(photo).unit_to_plane
        ground = GroundModel(
            index.grid.plane, index.terrain, index.manifest.map_accuracy_m, error, unit_to_plane, relief
        )
        control = block.controls.get(photo)
        fix = build_fix(
            camera,
            ground,
            info.pixels,
            inliers=len(control.in_unit) if control else len(rows),
            source="map" if control else "ties",
            matches=control,
            is_determined=camera.radius95_m <= MAX_RADIUS_HEIGHTS * height_m,
        )
        tie_points = TiePoints(
            neighbours,
            image_to_unit(ties.image_points[rows], camera.intrinsics.aspect).astype(np.float32),
            points_m[rows],
        )
        fixes[photo] = replace(fix, confidence=confidence, ties=tie_points)
    return fixes


def _cover_stated_lens(camera: Camera, stated: Intrinsics) -> Array:
    """Return the covariance of `camera`, widened to cover its solution with the `stated` focal length."""
    covariance, focal = camera.covariance, INTRINSICS.start
    bias = min(abs(math.log(camera.intrinsics.focal_length / stated.focal_length)), MAX_FOCAL_BIAS) * stated.is_known
    step = covariance[focal] / covariance[focal, focal] * bias / SIGMAS_IN_INTERVAL95
    return covariance + np.outer(step, step)


def _compute_tilt_errors(parameters: Parameters, priors: Priors) -> Array:
    """Return the east and north components of each photo's reported up, or 0 where it is beyond `MAX_SLOPE`."""
    ups = np.einsum("nij,nj->ni", parameters.rotations, priors.up_vectors)
    return np.where(ups[:, 2:] > math.cos(MAX_SLOPE), ups[:, :2], 0)
