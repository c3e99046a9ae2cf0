"""The bundle adjustment's Jacobians, its solution and its covariance, on simulated observations."""

import math
from dataclasses import replace

import numpy as np
import pytest

from geoloc.adjustment.bundle import Observations, Parameters, Priors, Reprojection, back_project
from geoloc.adjustment.features import image_to_unit
from geoloc.adjustment.solver import BundleProblem
from geoloc.geometry.camera import Camera, Intrinsics, Pose, camera_to_world

PHOTO_COUNT, POINT_COUNT, CONTROL_COUNT, SIGMA = 4, 60, 8, 0.002
LENS = np.array([[math.log(0.75), 0.01, -0.02, -0.06]])


@pytest.fixture(scope="module")
def scene():
    """The true parameters, and the exact observation of every point in every photo."""
    rng = np.random.default_rng(0)
    centres_m = np.c_[rng.uniform(-25, 25, (PHOTO_COUNT, 2)), np.full(PHOTO_COUNT, 100)]
    rotations = np.array([camera_to_world(100 * photo, -90 + 6 * photo, photo) for photo in range(PHOTO_COUNT)])
    points_m = np.c_[rng.uniform(-40, 40, (POINT_COUNT, 2)), rng.normal(0, 4, POINT_COUNT)]
    parameters = Parameters(centres_m, rotations, LENS, np.zeros(PHOTO_COUNT, int), points_m)
    photos, points = np.indices((PHOTO_COUNT, POINT_COUNT)).reshape(2, -1)
    observations = Observations(photos, points, np.zeros((len(photos), 2)), np.full(len(photos), SIGMA))
    return parameters, replace(observations, image_points=Reprojection(parameters, observations).image_points)


def make_problem(truth, observations, rng):
    """Return a problem whose observations and priors are drawn around `truth` with their stated sigmas."""
    noisy = replace(observations, image_points=rng.normal(observations.image_points, SIGMA))
    lens_sigmas, up_sigma = np.array([[0.01, 0.003, 0.003, 0.05]]), 0.03
    up_vectors = rng.normal(truth.rotations[:, 2], up_sigma)
    priors = Priors(
        rng.normal(truth.points_m[:, 2], 4),
        np.full(POINT_COUNT, 4.0),
        np.zeros(POINT_COUNT, int),
        np.arange(POINT_COUNT) < CONTROL_COUNT,
        rng.normal(LENS, lens_sigmas),
        lens_sigmas,
        up_vectors / np.linalg.norm(up_vectors, axis=1, keepdims=True),
        np.full(PHOTO_COUNT, up_sigma),
    )
    return BundleProblem(noisy, priors, np.zeros(PHOTO_COUNT + 1, bool))


def test_reprojection_agrees_with_camera_and_back_projection_inverts_it(scene):
    parameters, observations = scene
    intrinsics = Intrinsics(0.75, 4 / 3, (0.01, -0.02), distortion=-0.06)
    camera = Camera(intrinsics, Pose(*parameters.centres_m[0], parameters.rotations[0]))
    points_unit = image_to_unit(observations.image_points[:POINT_COUNT], 4 / 3)
    assert camera.project_points(parameters.points_m) == pytest.approx(points_unit)
    rays_m = parameters.points_m - parameters.centres_m[0]
    for rays in (back_project(parameters, observations)[:POINT_COUNT], camera.back_project_points(points_unit)):
        assert np.cross(rays, rays_m) == pytest.approx(0, abs=1e-9)


def test_jacobians_match_finite_differences(scene):
    parameters, observations = scene
    by_pose, by_lens, by_point = Reprojection(parameters, observations).compute_jacobians()
    rng = np.random.default_rng(1)
    camera_step, point_step = rng.normal(0, 1e-7, (PHOTO_COUNT + 1, 6)), rng.normal(0, 1e-7, (POINT_COUNT, 3))
    camera_step[:PHOTO_COUNT, :3] *= 100
    point_step *= 100
    moved = Reprojection(parameters.apply_step(camera_step, point_step), observations).image_points
    expected = by_pose @ camera_step[observations.photo_indices, :, None] + by_lens @ camera_step[-1, :, None]
    expected += by_point @ point_step[observations.point_indices, :, None]
    assert moved - observations.image_points == pytest.approx(expected[..., 0], abs=1e-11)


def test_solver_recovers_the_cameras_despite_outliers_and_a_poor_start(scene):
    truth, observations = scene
    rng = np.random.default_rng(2)
    problem = make_problem(truth, observations, rng)
    problem.observations.image_points[rng.choice(len(observations.sigmas), 12)] += rng.normal(0, 0.1, (12, 2))
    start = truth.apply_step(rng.normal(0, [6, 6, 6, 0.05, 0.05, 0.05], (5, 6)) * [[1], [1], [1], [1], [0]], 0)
    errors_m = np.linalg.norm(problem.minimise_cost(start, 20).centres_m - truth.centres_m, axis=1)
    assert errors_m.max() < 3 < np.linalg.norm(start.centres_m - truth.centres_m, axis=1).min()


def test_estimated_covariance_matches_the_scatter_of_repeated_solutions(scene):
    truth, observations = scene
    rng = np.random.default_rng(3)
    problems = [make_problem(truth, observations, rng) for _ in range(40)]
    solutions = [problem.minimise_cost(truth, 6) for problem in problems]
    scatter_m = np.sqrt(np.mean([(each.centres_m - truth.centres_m) ** 2 for each in solutions], axis=(0, 1)))
    variances_m2 = problems[0].estimate_covariances(solutions[0]).mean(axis=0).diagonal()[:3]
    assert np.sqrt(variances_m2) == pytest.approx(scatter_m, rel=0.35)
