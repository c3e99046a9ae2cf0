"""The pose fit on generated matches: a lattice with correlated noise and outliers."""

import pickle
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from exact_fix import PLANE

from geoloc import Frame, GeolocError, Telemetry
from geoloc.geometry.camera import Intrinsics, camera_to_world, unit_to_rays
from geoloc.geometry.grid import Grid
from geoloc.geometry.homography import apply
from geoloc.geometry.matches import GroundMatches
from geoloc.geometry.pixels import SourcePixels
from geoloc.geometry.terrain import StoredTerrain
from geoloc.search.solve import solve_fix

CAMERA_M, HEADING_DEG, RESOLUTION_M = np.array([30.0, -20, 100]), 70, 0.6
IMAGE = np.zeros((300, 400, 3), np.uint8)
LATTICE = np.stack(np.meshgrid(np.linspace(0.03, 0.97, 18), np.linspace(0.03, 0.97, 14)), axis=-1).reshape(-1, 2)


def sample_level_ground(points_m):
    return np.zeros(len(points_m))


def sample_slope(points_m):
    return 0.15 * (points_m[:, 0] - CAMERA_M[0])


def sample_hills(points_m):
    east_m, north_m = (points_m - CAMERA_M[:2]).T
    return 15 * np.sin(east_m / 90) + 8 * (np.cos(north_m / 70) - 1)


def intersect_ground_m(points_unit, pitch_deg=-90, ground=sample_level_ground):
    """Return the ground at `points_unit` by fixed-point iteration, independently of geoloc's ray casting."""
    rays = (
        np.c_[points_unit, np.ones(len(points_unit))]
        @ (camera_to_world(HEADING_DEG, pitch_deg) @ unit_to_rays(70, 4 / 3)).T
    )
    points_m = np.tile(CAMERA_M[:2], (len(rays), 1))
    for _ in range(30):
        points_m = CAMERA_M[:2] - rays[:, :2] / rays[:, 2:] * (CAMERA_M[2] - ground(points_m))[:, None]
    return points_m


def generate_matches(pitch_deg=-90, ground=sample_level_ground, seed=0, in_unit=LATTICE, crop=(0, 0, 1), noise_px=0.5):
    rng = np.random.default_rng(seed)
    in_unit = in_unit[in_unit[:, 1] > (0.5 if pitch_deg > -50 else 0)]
    on_plane_m = intersect_ground_m(crop[:2] + crop[2] * in_unit, pitch_deg, ground)
    shared = rng.normal(0, 0.5, (6, 6, 2))[tuple((6 * in_unit).astype(int).T)]
    on_plane_m += noise_px * RESOLUTION_M * (shared + rng.normal(size=on_plane_m.shape))
    unit_to_plane = cv2.findHomography(in_unit, on_plane_m)[0]
    on_plane_m[::5] += rng.uniform(-15, 15, on_plane_m[::5].shape)
    return GroundMatches(
        in_unit, on_plane_m, unit_to_plane * np.sign(unit_to_plane[2] @ (*in_unit[-1], 1)), RESOLUTION_M
    )


def solve_matches(matches, terrain=None, accuracy_m=0, cropped=False, **telemetry):
    manifest = SimpleNamespace(map_accuracy_m=accuracy_m, terrain_unit_stated=True)
    index = SimpleNamespace(grid=SimpleNamespace(plane=PLANE), terrain=terrain, manifest=manifest)
    return solve_fix(Frame(IMAGE, Telemetry(**{"hfov_deg": 70} | telemetry), cropped=cropped), matches, index)


def compute_error_m(position, true_m=CAMERA_M[:2]):
    return np.linalg.norm(PLANE.from_wgs84(position.lat, position.lon) - true_m)


@pytest.mark.parametrize("pitch_deg", [-90, -80, -60, -45, -20])
@pytest.mark.parametrize("reported_deg", [None, -90, -45, 0])
def test_solve_overrides_wrong_or_missing_pitch(pitch_deg, reported_deg):
    fix = solve_matches(generate_matches(pitch_deg), pitch_deg=reported_deg)
    assert compute_error_m(fix) < min(3, fix.radius95_m)
    assert (fix.tilt_deg, fix.heading_deg, fix.height_m) == pytest.approx((90 + pitch_deg, HEADING_DEG, 100), abs=2)


def test_correct_pitch_prior_reduces_error_of_noisy_fit():
    noisy = [generate_matches(-70, seed=seed, noise_px=3) for seed in range(12)]
    with_prior_m, without_prior_m = (
        np.mean([compute_error_m(solve_matches(matches, pitch_deg=pitch)) for matches in noisy])
        for pitch in (-70, None)
    )
    assert with_prior_m < 0.6 * without_prior_m


def test_radius_covers_camera_error_and_is_tight():
    pitches_deg = -90 + np.abs(np.random.default_rng(0).normal(0, 1, 100))
    fixes = [solve_matches(generate_matches(pitch, seed=seed), pitch_deg=-90) for seed, pitch in enumerate(pitches_deg)]
    assert np.mean([compute_error_m(fix) <= fix.radius95_m for fix in fixes]) >= 0.9
    assert np.median([fix.radius95_m for fix in fixes]) < 3


def test_camera_covariance_predicts_errors_of_position_and_rotation():
    pitches_deg = -70 + np.random.default_rng(0).normal(0, 1, 60)
    cameras = [
        solve_matches(generate_matches(pitch, seed=seed), pitch_deg=-70).camera
        for seed, pitch in enumerate(pitches_deg)
    ]
    z_scores = []
    for camera, pitch_deg in zip(cameras, pitches_deg, strict=True):
        rotation_error = cv2.Rodrigues(camera.pose.rotation @ camera_to_world(HEADING_DEG, pitch_deg).T)[0].ravel()
        errors = np.r_[camera.pose.centre_m - CAMERA_M, rotation_error]
        z_scores.append(errors / np.sqrt(np.diag(camera.covariance)[:6]))
    assert (np.mean(np.abs(z_scores) < 2, axis=0) >= 0.9).all()


def test_every_radius_includes_map_accuracy():
    fix = solve_matches(generate_matches(), accuracy_m=10)
    assert 10 < fix.radius95_m < 11 and 10 < fix.ground_at(0, 0).radius95_m < 11


@pytest.mark.parametrize("ground", [sample_slope, sample_hills])
def test_slope_widens_radius_unless_terrain_model_has_it(ground):
    matches = generate_matches(ground=ground)
    without_terrain, with_terrain = solve_matches(matches, pitch_deg=-90), solve_matches(matches, ground, pitch_deg=-90)
    assert compute_error_m(without_terrain) < without_terrain.radius95_m < 30
    assert compute_error_m(with_terrain) < with_terrain.radius95_m < 4 and with_terrain.altitude_m == pytest.approx(
        100, abs=1
    )
    assert without_terrain.altitude_m is None


def test_collinear_matches_leave_camera_undetermined():
    strip = np.c_[np.linspace(0.05, 0.95, 60), 0.5 + 0.01 * (-1) ** np.arange(60)]
    fix = solve_matches(generate_matches(-75, in_unit=strip), pitch_deg=-90)
    assert fix.lat is None and solve_matches(generate_matches(in_unit=LATTICE[::62])) is None
    assert fix.ground_at(200, 0).radius95_m > 10 * fix.ground_at(200, 150).radius95_m


def test_radius_covers_camera_when_crop_is_suspected():
    matches = generate_matches(crop=(0.5, 0.5, 0.5))
    for fix in (solve_matches(matches, cropped=True), solve_matches(matches, height_m=100)):
        assert 30 < compute_error_m(fix) < fix.radius95_m


@pytest.mark.parametrize("hfov_deg", [35, 50, 82.4, 90, 140])
def test_solve_overrides_wrong_hfov_in_oblique_view(hfov_deg):
    fix = solve_matches(generate_matches(-55), pitch_deg=-55, hfov_deg=hfov_deg)
    assert compute_error_m(fix) < min(10, fix.radius95_m)


@pytest.mark.parametrize("hfov_deg", [35, 60, 82.4, 140])
@pytest.mark.parametrize("pitch_deg", [-83, -45])
def test_radius_covers_camera_with_wrong_hfov_and_noisy_matches(hfov_deg, pitch_deg):
    noisy = [generate_matches(pitch_deg, seed=seed, noise_px=3) for seed in range(10)]
    fixes = [solve_matches(matches, pitch_deg=pitch_deg, height_m=100, hfov_deg=hfov_deg) for matches in noisy]
    assert np.mean([fix.lat is None or compute_error_m(fix) <= fix.radius95_m for fix in fixes]) >= 0.9


def test_uncertain_focal_length_is_shrunk_towards_the_stated_one_unless_a_height_confirms_it():
    matches, stated = generate_matches(-55, noise_px=3), Intrinsics.from_hfov(50, 4 / 3)
    confirmed, unconfirmed = (solve_matches(matches, hfov_deg=50, height_m=height_m) for height_m in (100, None))
    assert 1.1 * confirmed.camera.intrinsics.focal_length < unconfirmed.camera.intrinsics.focal_length
    assert unconfirmed.camera.intrinsics.focal_length < stated.focal_length
    assert compute_error_m(confirmed) < 5 and compute_error_m(unconfirmed) < unconfirmed.radius95_m


@pytest.mark.parametrize(("hfov_deg", "height_m"), [(35, 100), (140, 100), (70, 400), (70, 25)])
def test_nadir_conflict_of_hfov_and_height_is_resolved_for_the_usual_lens(hfov_deg, height_m):
    fix = solve_matches(generate_matches(), pitch_deg=-90, hfov_deg=hfov_deg, height_m=height_m)
    assert fix.height_m == pytest.approx(100, rel=0.3) and compute_error_m(fix) < 3


def test_ground_radius_covers_hill_beyond_the_matches():
    def sample_distant_hill(points_m):
        return 0.2 * np.maximum(np.linalg.norm(points_m - CAMERA_M[:2], axis=1) - 130, 0)

    near_half, point_unit = LATTICE[LATTICE[:, 1] > 0.4], np.array([[0.5, 0.05]])
    fix = solve_matches(generate_matches(-45, sample_distant_hill, in_unit=near_half, noise_px=3))
    point = fix.ground_at(*fix.pixels.from_unit(point_unit)[0])
    assert 30 < compute_error_m(point, intersect_ground_m(point_unit, -45, sample_distant_hill)[0]) < point.radius95_m


def test_solve_without_hfov_gives_centre_and_no_camera():
    fix = solve_matches(generate_matches(-60), hfov_deg=None)
    assert (fix.lat, fix.height_m, fix.tilt_deg) == (None, None, None)
    assert compute_error_m(fix.position, intersect_ground_m(np.array([[0.5, 0.5]]), -60)[0]) < fix.radius95_m < 2


@pytest.mark.parametrize(
    ("ground", "pitch_deg"),
    [(sample_level_ground, -90), (sample_level_ground, -45), (sample_hills, -90), (sample_hills, -70)],
)
def test_ground_at_is_within_radius_and_pixel_at_inverts_it(ground, pitch_deg):
    pixels, is_covered = SourcePixels(4000, 3000), []
    for seed in range(8):
        fix = replace(
            solve_matches(generate_matches(pitch_deg, ground, seed), None if ground is sample_level_ground else ground),
            pixels=pixels,
        )
        for pixel in np.array([[0, 0], [3999, 2999], [2000, 1500], [3000, 500]]):
            point, true_m = fix.ground_at(*pixel), intersect_ground_m(pixels.to_unit(pixel)[None], pitch_deg, ground)
            is_covered.append(
                compute_error_m(point, true_m[0]) <= point.radius95_m < 0.15 * np.hypot(100, compute_error_m(point))
            )
            assert fix.pixel_at(point.lat, point.lon) == pytest.approx(pixel, abs=0.4)
            assert point.altitude_m == (
                pytest.approx(sample_hills(true_m)[0], abs=0.5) if ground is sample_hills else None
            )
    assert np.mean(is_covered) >= 0.9


def test_ground_radius_grows_towards_horizon_and_sky_has_no_ground():
    fix = solve_matches(generate_matches(-20))
    radii_m = [fix.ground_at(200, y).radius95_m for y in (250, 150, 100, 60)]
    assert radii_m == sorted(radii_m) and radii_m[-1] > 100 * radii_m[0]
    assert fix.ground_at(200, 20) is None
    behind = PLANE.to_wgs84(CAMERA_M[:2] - 300)
    assert fix.pixel_at(behind.lat, behind.lon) is None
    with pytest.raises(GeolocError, match="400 × 300 px"):
        fix.ground_at(401, 5)


def test_pickled_fix_refers_to_terrain_without_copying_it(tmp_path):
    grid = Grid(PLANE, 2, -500, 500, 500, 500)
    heights_m = sample_hills(apply(grid.pixels_to_plane, np.indices((500, 500))[::-1].reshape(2, -1).T))
    np.save(tmp_path / "terrain.npy", heights_m.reshape(500, 500))
    fix = solve_matches(generate_matches(ground=sample_hills), StoredTerrain(grid, tmp_path / "terrain.npy"))
    arrays = fix.matches.in_unit, fix.matches.on_plane_m, fix.camera.covariance
    assert len(pickled := pickle.dumps(fix)) < 3000 + sum(array.nbytes for array in arrays)
    assert pickle.loads(pickled).ground_at(10, 10) == fix.ground_at(10, 10)
