import numpy as np
import pytest

from geoloc.errors import GeolocError
from geoloc.geometry.camera import Pose, camera_to_world
from geoloc.geometry.homography import apply
from geoloc.synthetic.frames import simulate_frame
from geoloc.synthetic.landscape import Landscape

LANDSCAPE = Landscape()
SIZE, HFOV_DEG = (200, 150), 70


def make_reader(brightness, valid=lambda points: np.ones(points.shape[:2], bool)):
    def read(grid):
        points = apply(grid.pixels_to_plane, np.dstack(np.meshgrid(np.arange(grid.width), np.arange(grid.height))))
        return np.dstack([np.rint(brightness(points)).astype(np.uint8)] * 3), valid(points)

    return read


def simulate_test_frame(read, pose, resolution_m=0.4, terrain=None):
    return simulate_frame(read, LANDSCAPE.plane, pose, HFOV_DEG, SIZE, resolution_m, terrain)


@pytest.mark.parametrize("relief_m", [0, 100])
@pytest.mark.parametrize(
    ("angles_deg", "marker_m"), [((0, -90, 0), (31, 12)), ((123, -83, 4), (-9, 5)), ((60, -45, -10), (75, 45))]
)
def test_marker_appears_at_its_pinhole_projection(angles_deg, marker_m, relief_m):
    pose, terrain = Pose(10.3, -7.7, 80, camera_to_world(*angles_deg)), LANDSCAPE.terrain(relief_m)
    read = make_reader(lambda points: 255 * np.exp(-((points - marker_m) ** 2).sum(axis=-1) / 2))
    weights = simulate_test_frame(read, pose, terrain=terrain if relief_m else None)[0][..., 0]

    rise_m = np.diff(terrain(np.array([pose.position_m, marker_m])))[0]
    x, y, depth = pose.rotation.T @ [*(marker_m - pose.position_m), rise_m - pose.height_m]
    focal_px = SIZE[0] / 2 / np.tan(np.radians(HFOV_DEG / 2))
    expected = np.array([x, y]) / depth * focal_px + (np.array(SIZE) - 1) / 2
    actual = [np.average(pixels, weights=weights) for pixels in np.indices(weights.shape)[::-1]]
    assert actual == pytest.approx(expected, abs=0.06)


def test_nadir_frame_at_map_scale_equals_map():
    height_m = 50 / np.tan(np.radians(HFOV_DEG / 2))
    frame, mask = simulate_test_frame(LANDSCAPE.reader("spring"), Pose(0, 0, height_m, camera_to_world(0)), 0.5)
    assert mask.all()
    assert np.abs(frame.astype(float) - LANDSCAPE.render(LANDSCAPE.grid(100, 75, 0.5), "spring")).mean() < 0.5


def test_sub_pixel_stripes_do_not_alias():
    read = make_reader(lambda points: 128 + 100 * np.sin(points[..., 0] * 2 * np.pi / 1.05))
    frame, _ = simulate_test_frame(read, Pose(0, 0, 150, camera_to_world(3)))  # A pixel is 1.05 m.
    assert frame.std() < 7  # A tenth of the stripes' standard deviation.


def test_sky_and_missing_imagery_are_masked():
    read = make_reader(lambda points: np.full(points.shape[:2], 200), valid=lambda points: points[..., 0] < 0)
    frame, mask = simulate_test_frame(read, Pose(0, 0, 50, camera_to_world(0, -10)))
    assert mask[75:, :95].all()
    assert not mask[:50].any()
    assert not mask[:, 100:].any()
    assert np.array_equal(frame[..., 0], 200 * mask)


def test_terrain_occludes_ground_behind_it():
    def compute_ridge_height(points):
        return 60 * np.exp(-(((points[:, 1] - 100) / 25) ** 2))

    read = make_reader(lambda points: 255 * (points[..., 1] > 120))
    pose = Pose(0, 0, 50, camera_to_world(0, -25))
    assert simulate_test_frame(read, pose)[0].mean() > 50
    assert simulate_test_frame(read, pose, terrain=compute_ridge_height)[0].max() == 0


def test_negative_camera_height_is_rejected():
    with pytest.raises(GeolocError, match="above 0"):
        simulate_test_frame(LANDSCAPE.read, Pose(0, 0, -5, camera_to_world(0)))
