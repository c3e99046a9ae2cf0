import shutil

import numpy as np
import pyproj
import pytest
import rasterio

from geoloc.errors import GeolocError
from geoloc.geometry.geodesy import LocalPlane
from geoloc.geometry.grid import Grid
from geoloc.geometry.homography import apply
from geoloc.inputs.maps.terrain import open_terrain

GRID = Grid(LocalPlane(47, 8), 10, -300, 200, 60, 40)
TRANSFORM = rasterio.Affine(2e-4, 0, 7.99, 0, -2e-4, 47.01)


def compute_plane_height_m(east_m, north_m):
    return 500 + 0.2 * east_m - 0.1 * north_m


def make_heights_m():
    lon, lat = TRANSFORM @ np.meshgrid(np.arange(100) + 0.5, np.arange(100) + 0.5)
    return compute_plane_height_m(*pyproj.Proj(GRID.plane.crs)(lon, lat))


def save_terrain(directory, values, crs="EPSG:4326", name="dem.tif", transform=TRANSFORM, **tags):
    path, bands = directory / name, values.reshape(-1, *values.shape[-2:])
    with rasterio.open(path, "w", "GTiff", *bands.shape[::-1], crs, transform, values.dtype) as file:
        file.write(bands)
        for name, value in tags.items():
            setattr(file, name, value)
    return path


def read_terrain(path, grid=GRID, **options):
    return open_terrain(path if isinstance(path, list) else [path], **options).read(grid)


def measure_max_error_m(path, grid=GRID, **options):
    heights_m = read_terrain(path, grid, **options)
    assert heights_m.dtype == np.float32
    pixels = np.stack(np.meshgrid(np.arange(grid.width), np.arange(grid.height)), axis=-1)
    return np.abs(heights_m - compute_plane_height_m(*apply(grid.pixels_to_plane, pixels).transpose(2, 0, 1))).max()


def test_terrain_is_resampled_to_grid(tmp_path):
    path = save_terrain(tmp_path, make_heights_m())
    assert measure_max_error_m(path) < 0.1
    assert measure_max_error_m(path, GRID.at_resolution(70)) < 2.5


def test_terrain_applies_scale_and_offset(tmp_path):
    values = ((make_heights_m() - 100) * 10).round().astype(np.int16)
    assert measure_max_error_m(save_terrain(tmp_path, values, scales=[0.1], offsets=[100])) < 0.15


@pytest.mark.parametrize("tags", [{"units": ["ft"]}, {"crs": "EPSG:4326+6360"}])
def test_terrain_converts_feet_to_metres(tmp_path, tags):
    assert measure_max_error_m(save_terrain(tmp_path, make_heights_m() / 0.3048, **tags)) < 0.1


@pytest.mark.parametrize(("hole", "tags"), [(0, {"nodata": 0}), (np.nan, {}), (-32768, {}), (0, {})])
def test_terrain_holes_are_filled(tmp_path, hole, tags):
    values = make_heights_m()
    values[48:52, 48:52] = hole
    assert measure_max_error_m(save_terrain(tmp_path, values, **tags)) < 5  # The ground rises 21 m across the hole.


@pytest.mark.parametrize("first_column", [15, 48])
def test_zero_fill_over_much_of_map_is_rejected(tmp_path, first_column):
    values = np.full((100, 100), 85.0)
    values[:, first_column:] = 0
    with pytest.raises(GeolocError, match=r"dem\.tif has heights for only .*nodata"):
        read_terrain(save_terrain(tmp_path, values))


def test_sea_at_zero_is_kept(tmp_path):
    heights_m = read_terrain(save_terrain(tmp_path, np.maximum(make_heights_m() - 500, 0)))
    assert (heights_m == 0).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("column", [80, 5000])
def test_terrain_that_misses_map_is_rejected(tmp_path, column):
    with pytest.raises(GeolocError, match=r"dem\.tif has heights for only \d+% of the map"):
        read_terrain(save_terrain(tmp_path, make_heights_m()), GRID.window(column, 0, 60, 40))


@pytest.mark.parametrize("count", [1, 3])
def test_image_is_rejected_as_terrain(tmp_path, count):
    with pytest.raises(GeolocError, match="not a terrain model"):
        read_terrain(save_terrain(tmp_path, np.full((count, 100, 100), 90, np.uint8)), GRID)


@pytest.mark.parametrize("packing", ["files", "directory", "zip"])
def test_terrain_sheets_have_no_seam(tmp_path, packing):
    directory = tmp_path / "dem"
    directory.mkdir()
    sheets = [
        save_terrain(
            directory,
            make_heights_m()[:, x : x + 50],
            name=f"{x}.tif",
            transform=TRANSFORM @ rasterio.Affine.translation(x, 0),
        )
        for x in (0, 50)
    ]
    if packing == "zip":
        save_terrain(directory, np.full((100, 100), 90, np.uint8), name="hillshade.tif")
        directory = directory.with_name(shutil.make_archive(directory, "zip", directory).rpartition("/")[2])
    assert measure_max_error_m(sheets if packing == "files" else directory) < 0.15


def test_terrain_without_crs_uses_given_crs(tmp_path):
    path = save_terrain(tmp_path, make_heights_m(), crs=None)
    with pytest.raises(GeolocError, match="pass --crs"):
        read_terrain(path)
    assert measure_max_error_m(path, crs="EPSG:4326") < 0.1


@pytest.mark.parametrize(("unit", "per_metre", "drop_m"), [("cm", 100, 0), ("dm", 10, 0), ("ft", 1 / 0.3048, -2250)])
def test_implausible_heights_require_unit(tmp_path, unit, per_metre, drop_m):
    path = save_terrain(tmp_path, (make_heights_m() - drop_m) * per_metre)
    with pytest.raises(GeolocError, match="--dem-unit"):
        read_terrain(path)
    assert read_terrain(path, unit=unit).mean() == pytest.approx(500 - drop_m, abs=0.1)


def test_crs_in_feet_requires_height_unit(tmp_path):
    path = save_terrain(
        tmp_path, make_heights_m(), "EPSG:2994", transform=rasterio.Affine(30, 0, 636000, 0, -30, 852000)
    )
    with pytest.raises(GeolocError, match=r"coordinates in feet.*--dem-unit"):
        open_terrain([path])
    assert open_terrain([path], unit="ft").unit_stated


def test_assumed_height_unit_logs_warning(tmp_path, caplog):
    assert open_terrain([save_terrain(tmp_path, make_heights_m(), units=["metre"])]).unit_stated
    assert not caplog.text
    assert not open_terrain([save_terrain(tmp_path, make_heights_m())]).unit_stated
    assert "metres are assumed" in caplog.text
