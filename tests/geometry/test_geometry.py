import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from geoloc.geometry.camera import Pose, camera_to_world, compute_gimbal_angles_deg, unit_to_rays
from geoloc.geometry.geodesy import LatLon, LocalPlane
from geoloc.geometry.grid import Grid
from geoloc.geometry.homography import UNIT_CENTRE, apply, compute_ground_outline, unit_to_pixels
from geoloc.geometry.rectify import Footprint, Rectifier
from geoloc.geometry.terrain import Terrain

deterministic = settings(derandomize=True, max_examples=60, deadline=None)
planes = st.builds(LocalPlane, st.floats(-85, 85), st.floats(-180, 180))
points = st.tuples(st.floats(-2e4, 2e4), st.floats(-2e4, 2e4)).map(np.array)


@deterministic
@given(planes, points)
def test_local_plane_round_trips_and_preserves_distances(plane, point_m):
    position = plane.to_wgs84(point_m)
    assert plane.from_wgs84(position.lat, position.lon) == pytest.approx(point_m, abs=1e-4)
    assert position.compute_distance_m(LatLon(plane.lat, plane.lon)) == pytest.approx(
        np.hypot(*point_m), rel=1e-5, abs=1e-4
    )


@deterministic
@given(st.floats(0.03, 10), points, st.integers(-500, 500), st.integers(-500, 500))
def test_grid_window_preserves_pixel_positions(resolution_m, corner_m, column, row):
    grid = Grid(LocalPlane(0, 0), resolution_m, *corner_m, 100, 100)
    first_m = apply(grid.window(column, row, 10, 10).pixels_to_plane, np.zeros(2))
    assert apply(grid.plane_to_pixels, first_m) == pytest.approx([column, row], abs=1e-6)
    assert apply(grid.pixels_to_plane, np.array([-0.5, -0.5])) == pytest.approx(corner_m, abs=1e-6)


@deterministic
@given(st.floats(0, 360), st.floats(-90, 60), st.floats(-180, 180))
def test_gimbal_angles_round_trip(heading_deg, pitch_deg, roll_deg):
    rotation = camera_to_world(heading_deg, pitch_deg, roll_deg)
    assert camera_to_world(*compute_gimbal_angles_deg(rotation)) == pytest.approx(rotation, abs=1e-6)


def test_grid_north_is_east_of_true_north_east_of_origin():
    assert LocalPlane(60, 10).compute_grid_north_deg(np.array([10_000, 0])) == pytest.approx(0.155, abs=0.003)


def test_oblique_pose_heading_east_projects_centre_east():
    unit_to_plane = Pose(0, 0, 100, camera_to_world(90, -45)).rays_to_plane @ unit_to_rays(70, 1.5)
    assert apply(unit_to_plane, UNIT_CENTRE) == pytest.approx([100, 0], abs=1e-9)
    assert apply(unit_to_plane, np.array([1, 0.5]))[1] < -90  # The image's right is south.


def test_ground_outline_of_horizontal_camera_stays_below_horizon():
    outline = compute_ground_outline(Pose(0, 0, 100, camera_to_world(0, 0)).rays_to_plane @ unit_to_rays(70, 1.5))
    assert outline[:, 1].min() == pytest.approx(0.6)


@pytest.mark.parametrize("trimmed", [False, True])
def test_rectified_view_agrees_with_its_homography(trimmed):
    image = np.zeros((600, 800, 3), np.uint8)
    image[240:260, 490:510] = 255
    footprint = Footprint(Pose(0, 0, 100, camera_to_world(40)).rays_to_plane @ unit_to_rays(70, 4 / 3), np.zeros(2))
    view = Rectifier(image).rectify_view(footprint, 0.7, trimmed)
    weights = view.image[..., 0].astype(float)
    centroid = [np.average(axis, weights=weights) for axis in np.indices(weights.shape)[::-1]]
    expected = apply(view.unit_to_view @ np.linalg.inv(unit_to_pixels(800, 600)), np.array([499.5, 249.5]))
    assert centroid == pytest.approx(expected, abs=0.1)


def test_terrain_interpolates_bilinearly_and_clamps_at_edge():
    terrain = Terrain(Grid(LocalPlane(0, 0), 10, 0, 0, 2, 2), np.array([[0.0, 10], [20, 30]]))
    assert terrain(np.array([[10.0, -10], [500, -5]])) == pytest.approx([15, 10])
