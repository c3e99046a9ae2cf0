from itertools import combinations

import cv2
import numpy as np
import pytest
import rasterio

from geoloc.errors import GeolocError
from geoloc.inputs.maps.mosaic import open_map
from geoloc.synthetic.landscape import SEASONS, Landscape

LANDSCAPE = Landscape()


def compute_mean_difference(first, second):
    return np.abs(first.astype(float) - second).mean()


def to_grey(image):
    return image.mean(axis=2).astype(np.float32)


def compute_detail_correlation(first, second):
    """Return the correlation of the high-pass filtered images, which ignores the fields' colours."""
    details = [(to_grey(image) - cv2.GaussianBlur(to_grey(image), (0, 0), 4)).ravel() for image in (first, second)]
    return np.corrcoef(*details)[0, 1]


def test_render_is_determined_by_seed():
    grid = LANDSCAPE.grid(150, 150, 1)
    first, other, repeated = (Landscape(seed).render(grid) for seed in (0, 1, 0))
    assert np.array_equal(first, repeated)
    assert abs(compute_detail_correlation(first, other)) < 0.1


@pytest.mark.parametrize("resolution_m", [0.07, 0.5, 2])
@pytest.mark.parametrize("season", ["summer", "winter"])
def test_window_equals_crop_of_full_render(resolution_m, season):
    grid = LANDSCAPE.grid(300 * resolution_m, 200 * resolution_m, resolution_m)
    window = LANDSCAPE.render(grid.window(171, 53, 120, 90), season)
    assert compute_mean_difference(window, LANDSCAPE.render(grid, season)[53:143, 171:291]) < 0.5


@pytest.mark.parametrize(("fine_m", "coarse_m"), [(0.125, 0.5), (0.5, 2)])
def test_renders_at_different_resolutions_are_aligned(fine_m, coarse_m):
    grid = LANDSCAPE.grid(160 * coarse_m, 160 * coarse_m, coarse_m)
    coarse = LANDSCAPE.render(grid)
    reduced = cv2.resize(LANDSCAPE.render(grid.at_resolution(fine_m)), (160, 160), interpolation=cv2.INTER_AREA)
    _, warp = cv2.findTransformECC(
        to_grey(coarse), to_grey(reduced), np.eye(2, 3, dtype=np.float32), cv2.MOTION_TRANSLATION
    )
    assert compute_detail_correlation(coarse, reduced) > 0.85
    assert np.hypot(*warp[:, 2]) < 0.15


def test_seasons_differ_in_colour_but_are_aligned():
    images = [LANDSCAPE.render(LANDSCAPE.grid(200, 200, 1), season) for season in SEASONS]
    for first, second in combinations(images, 2):
        assert compute_mean_difference(first, second) > 8
        # Snow inverts contrast, but edges do not move.
        edges = [np.hypot(*np.gradient(to_grey(image))) for image in (first, second)]
        scores = cv2.matchTemplate(edges[0], edges[1][40:-40, 40:-40], cv2.TM_CCOEFF_NORMED)
        assert np.unravel_index(scores.argmax(), scores.shape) == (40, 40)


def test_distant_windows_are_uncorrelated():
    grid = LANDSCAPE.grid(128, 128, 1)
    images = [
        LANDSCAPE.render(grid.window(x, y, 128, 128)) for x, y in [(0, 0), (320, 0), (0, 2240), (-(2**17), 2**17)]
    ]
    assert max(abs(compute_detail_correlation(*pair)) for pair in combinations(images, 2)) < 0.15


def test_written_map_equals_render_and_is_tagged_as_generated(tmp_path):
    grid = LANDSCAPE.grid(300, 50, 0.5)
    path = LANDSCAPE.write_map(tmp_path / "map.tif", grid, "autumn")
    image, mask = open_map([path]).read(grid)
    assert mask.all()
    assert compute_mean_difference(image, LANDSCAPE.render(grid, "autumn")) < 0.5
    with rasterio.open(path) as file:
        assert "Generated" in file.tags()["TIFFTAG_IMAGEDESCRIPTION"]


def test_written_dem_equals_terrain_and_spans_relief(tmp_path):
    with rasterio.open(LANDSCAPE.write_dem(tmp_path / "dem.tif", LANDSCAPE.grid(2000, 1500, 20), relief_m=100)) as file:
        heights_m, point_m = file.read(1), np.array(file.xy(10, 70))
    assert heights_m[10, 70] == pytest.approx(LANDSCAPE.terrain(100)(point_m[None])[0], abs=1e-3)
    assert 0 <= heights_m.min() < 10
    assert 90 < heights_m.max() <= 100


def test_unknown_season_lists_choices_and_keeps_existing_file(tmp_path):
    path = tmp_path / "map.tif"
    path.write_text("earlier")
    with pytest.raises(GeolocError, match="spring, summer, autumn, winter"):
        LANDSCAPE.write_map(path, LANDSCAPE.grid(10, 10, 1), "fall")
    assert path.read_text() == "earlier"


def test_numpy_scalar_resolution_renders_like_float(landscape):
    from_float, from_numpy = (
        landscape.render(landscape.grid(100, 100, resolution_m)) for resolution_m in (0.5, np.float64(0.5))
    )
    assert (from_float == from_numpy).all()
