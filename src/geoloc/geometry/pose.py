"""PnP with priors: iteratively reweighted Gauss-Newton, under all components of a `MixturePrior` at once."""

import math
from dataclasses import replace

import numpy as np

from geoloc.arrays import Array
from geoloc.geometry.camera import INTRINSICS, PARAMETER_COUNT, POSITION, ROTATION, Camera, Intrinsics
from geoloc.geometry.matches import GroundMatches
from geoloc.geometry.noise import NoiseModel
from geoloc.geometry.priors import DEFAULT_TILT, USES_TELEMETRY, MixturePrior, compute_height_log_likelihood
from geoloc.geometry.radius import compute_mixture_radius95_m, scale_to_radius95
from geoloc.geometry.resection import SHAPE, SHAPE_COUNT, Resection

MIN_STATED_LENS_PROBABILITY, MIN_LEVEL_GROUND_PROBABILITY = 0.3, 0.03
"""The camera is that of the stated lens, and of level ground, unless its posterior probability is below this."""
SIGMA_INFLATIONS = np.array([1.5, 1.5, 3, 3, 3])
"""Matches are biased towards their rectification, and relief imitates perspective. So the fitted tilt (2) and
intrinsics (3) are this many times less accurate than their residuals suggest."""
FOCAL_LENGTH = 2
"""The focal length's index in `SIGMA_INFLATIONS` and in a prior's precisions."""
MAX_IMITATED_ZOOM = 3
"""Relief can imitate a focal length up to this factor from the stated one. Without a reported height to confirm it,
such an estimate is shrunk towards the stated one."""
MAX_ITERATIONS = 8
CONVERGED_STEP_HEIGHTS, MAX_STEP_HEIGHTS = 0.005, 0.4
"""As fractions of the camera's height: a step that ends the fit, and the longest for which the linearisation holds."""


def fit_camera(
    matches: GroundMatches,
    heights_m: Array,
    stated: Intrinsics,
    reported_up: Array,
    reported_height_m: float | None,
    prior: MixturePrior,
) -> tuple[Camera, Array]:
    """Return the camera that explains `matches` on ground of `heights_m`, and their residuals as east + i north.

    The prior is centred on the `stated` intrinsics and on `reported_up`, a unit vector in the camera's axes.
    `reported_height_m` only weighs the components, since a wrong focal length scales the camera's height too.
    """
    ground_m = np.column_stack([matches.on_plane_m, heights_m])
    origin_m, shape = ground_m.mean(axis=0), np.zeros(SHAPE_COUNT)
    resection = Resection(matches.in_unit, ground_m - origin_m, matches.fitted_m - origin_m[:2])
    horizon = matches.unit_to_plane[2] @ np.linalg.inv(stated.unit_to_rays)
    cameras = (resection.initialise_camera(stated, up) for up in (reported_up, -horizon / np.linalg.norm(horizon)))
    starts = [(camera, *resection.linearise_residuals(camera, shape)) for camera in cameras]
    camera, residuals_m, jacobian = min(starts, key=lambda start: np.median(np.abs(start[1])))
    unexplained_m = matches.residuals_m
    for iteration in range(MAX_ITERATIONS):
        noise = NoiseModel.from_residuals(unexplained_m, matches)
        weighted = jacobian.conj() * (noise.weights / noise.variance_m2)
        prior_residuals, prior_jacobian = linearise_prior(camera, shape, stated, reported_up)
        system = (weighted @ jacobian.T).real, (weighted @ residuals_m).real, prior_residuals, prior_jacobian
        log_probabilities, steps, covariances = _compute_posterior(*system, prior)
        if reported_height_m and (height_m := camera.pose.height_m) > 0:
            log_ratios = math.log(height_m / reported_height_m) + steps[..., 2] / height_m
            log_probabilities += compute_height_log_likelihood(log_ratios, covariances[..., 2, 2] / height_m**2)
        # Residuals that the least constrained component explains are not noise.
        unexplained_m = residuals_m - steps[-1, -1, -1] @ jacobian
        probabilities = _apply_softmax(log_probabilities[:, : prior.selectable_count])
        step = _select_step(probabilities, steps)
        if stated.is_known and not reported_height_m:
            zoom = camera.intrinsics.apply_step(step[INTRINSICS]).focal_length / stated.focal_length
            if 1 / MAX_IMITATED_ZOOM < zoom < MAX_IMITATED_ZOOM:
                step = _select_step(probabilities, _compute_posterior(*system, _tighten_focal_length(prior))[1])
        step_heights = np.abs(step[POSITION]).max() / camera.pose.height_m
        step /= max(1, step_heights / MAX_STEP_HEIGHTS)
        camera, shape = camera.apply_step(step), shape + step[SHAPE]
        if iteration and step_heights < CONVERGED_STEP_HEIGHTS:
            break
        residuals_m, jacobian = resection.linearise_residuals(camera, shape)
    covariances = _inflate_variances(covariances, prior_jacobian, prior)
    covariance = _collapse_mixture(_apply_softmax(log_probabilities), steps - step, covariances)
    return Camera(camera.intrinsics, camera.pose.apply_translation(origin_m), covariance), residuals_m


def linearise_prior(camera: Camera, shape: Array, stated: Intrinsics, reported_up: Array) -> tuple[Array, Array]:
    """Return each attitude's residuals (mean - value) of the tilt, intrinsics and `shape`, and the values' Jacobian."""
    east, north, up = camera.pose.rotation
    log_zoom = math.log(camera.intrinsics.focal_length / stated.focal_length)
    values = np.concatenate([_compute_tilt(up), [log_zoom, *camera.intrinsics.principal_point], shape])
    residuals = np.tile(-values, (len(USES_TELEMETRY), 1))
    residuals[:, :2] += np.where(USES_TELEMETRY[:, None], _compute_tilt(reported_up), DEFAULT_TILT)
    squared_cosine = up[1] ** 2 + up[2] ** 2 + 1e-9
    tilt_by_up = np.array([[squared_cosine**-0.5, 0, 0], [0, up[2] / squared_cosine, -up[1] / squared_cosine]])
    jacobian = np.eye(len(values), SHAPE.stop, INTRINSICS.start - 2)
    jacobian[:2, ROTATION] = tilt_by_up @ np.array([north, -east, np.zeros(3)]).T
    return residuals[:, None, None], jacobian


def _compute_tilt(up: Array) -> Array:
    """Return the sideways and forward angles from nadir, in radians, of a camera in whose axes `up` is vertical."""
    return np.array([math.atan2(up[0], math.hypot(up[1], up[2])), math.atan2(-up[1], -up[2])])


def _compute_posterior(
    data_information: Array, data_vector: Array, prior_residuals: Array, prior_jacobian: Array, prior: MixturePrior
) -> tuple[Array, Array, Array]:
    """Return each component's unnormalised log probability, its Gauss-Newton step, and the step's covariance.

    `data_information` and `data_vector` are the information matrix and the information vector of the matches.
    """
    informations = data_information + prior_jacobian.T * prior.precisions[..., None, :] @ prior_jacobian
    information_vectors = data_vector + prior.precisions * prior_residuals @ prior_jacobian
    covariances = np.linalg.inv(informations)
    steps = (covariances @ information_vectors[..., None])[..., 0]
    costs = (prior.precisions * prior_residuals**2).sum(axis=-1) - (information_vectors * steps).sum(axis=-1)
    log_determinant_ratios = np.linalg.slogdet(informations)[1] - np.log(prior.precisions).sum(axis=-1)
    return prior.log_probabilities - (costs + log_determinant_ratios) / 2, steps, covariances


def _tighten_focal_length(prior: MixturePrior) -> MixturePrior:
    """Return the prior under which a fit gives the focal length that its inflated variance would give under `prior`."""
    precisions = prior.precisions.copy()
    precisions[..., FOCAL_LENGTH] *= SIGMA_INFLATIONS[FOCAL_LENGTH] ** 2
    return replace(prior, precisions=precisions)


def _apply_softmax(log_probabilities: Array) -> Array:
    probabilities = np.exp(log_probabilities - log_probabilities.max())
    return probabilities / probabilities.sum()


def _select_step(probabilities: Array, steps: Array) -> Array:
    """Choose one lens and one ground of the mixture, and return their mean step over the attitudes."""
    lens = _select_index(probabilities.sum(axis=(0, 2)), MIN_STATED_LENS_PROBABILITY)
    ground = _select_index(probabilities[:, lens].sum(axis=0), MIN_LEVEL_GROUND_PROBABILITY)
    return np.average(steps[:, lens, ground], axis=0, weights=probabilities[:, lens, ground])


def _select_index(weights: Array, min_probability: float) -> int:
    """Return 0 if the first of `weights` is over `min_probability` of their sum, and otherwise the largest's index."""
    return 0 if weights[0] > min_probability * weights.sum() else int(weights.argmax())


def _inflate_variances(covariances: Array, prior_jacobian: Array, prior: MixturePrior) -> Array:
    """Return `covariances` widened by `SIGMA_INFLATIONS` along the tilt and the intrinsics, at most to `prior`."""
    count = len(SIGMA_INFLATIONS)
    columns = covariances @ prior_jacobian[:count].T
    variances = np.diagonal(prior_jacobian[:count] @ columns, axis1=-2, axis2=-1)
    inflated = np.minimum(SIGMA_INFLATIONS**2 * variances, 1 / prior.precisions[..., :count])
    factors = (inflated - variances) / variances**2
    return covariances + columns * factors[..., None, :] @ columns.mT


def _collapse_mixture(probabilities: Array, means: Array, covariances: Array) -> Array:
    """Return the mixture's second moment over the camera's parameters, scaled to the mixture's 95 % radius."""
    radius_m = compute_mixture_radius95_m(probabilities, means[..., :2], covariances[..., :2, :2])
    moments = (covariances + means[..., None] * means[..., None, :])[..., :PARAMETER_COUNT, :PARAMETER_COUNT]
    # The widest 5 % of the mixture, such as an improbable crop, would dominate the moment but lie outside the radius.
    variances_m2 = moments[..., 0, 0] + moments[..., 1, 1]
    kept = variances_m2 <= np.quantile(variances_m2, 0.95, weights=probabilities, method="inverted_cdf")
    return scale_to_radius95(np.average(moments[kept], axis=0, weights=probabilities[kept]), radius_m)
