from dataclasses import replace

import numpy as np
import pyproj
import pytest
import rasterio
from exact_fix import create_exact_fix

from geoloc.geometry.geodesy import LocalPlane
from geoloc.geometry.homography import apply
from geoloc.geometry.projection import Projection
from geoloc.outputs.copies import georeference
from geoloc.outputs.copies.georeference import write_georeferenced


def make_photo_with_spot():
    image = np.full((450, 600, 3), 40, np.uint8)
    image[330:342, 144:156] = 250
    return image, np.array([150 / 600, 336 / 450])


def project_to_dataset_crs(dataset, points):
    return np.array([pyproj.Proj(dataset.crs.to_wkt())(point.lon, point.lat) for point in points])


@pytest.mark.parametrize(
    ("plane", "pitch_deg", "epsg"),
    [
        (LocalPlane(60, 11.9), -90, 32632),
        (LocalPlane(-33.5, -70.6), -65, 32719),
        (LocalPlane(-17, 179.99), -90, 32760),
        (LocalPlane(-85, 40), -90, 32761),
    ],
)
def test_georeferenced_photo_covers_its_footprint(tmp_path, plane, pitch_deg, epsg):
    fix = create_exact_fix(300, -200, pitch_deg=pitch_deg, plane=plane)
    image, spot_unit = make_photo_with_spot()
    write_georeferenced(image, fix, tmp_path / "out.tif")
    assert [path.name for path in tmp_path.iterdir()] == ["out.tif"]
    with rasterio.open(tmp_path / "out.tif") as dataset:
        assert dataset.crs.to_epsg() == epsg
        valid = dataset.dataset_mask() > 0
        valid_points, spot = (np.array(dataset.xy(*np.nonzero(mask))).T for mask in (valid, dataset.read(1) > 145))
        corners = project_to_dataset_crs(dataset, fix.footprint)
        expected_spot = project_to_dataset_crs(dataset, [plane.to_wgs84(apply(fix.unit_to_plane, spot_unit))])[0]
    assert np.hypot(*(spot.mean(axis=0) - expected_spot)) < 0.05
    directions = np.array([np.cos(np.arange(16) * np.pi / 8), np.sin(np.arange(16) * np.pi / 8)])
    assert np.abs((valid_points @ directions).max(axis=0) - (corners @ directions).max(axis=0)).max() < 0.4


def test_georeferenced_photo_follows_lens_distortion_and_relief(tmp_path):
    flat = create_exact_fix()
    camera = replace(flat.camera, intrinsics=replace(flat.camera.intrinsics, distortion=-0.2))
    ground = replace(flat.projection.ground, relief=lambda points_m: 0.2 * points_m[:, 0])
    fix, (image, spot_unit) = replace(flat, projection=Projection(camera, ground)), make_photo_with_spot()
    write_georeferenced(image, fix, tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as dataset:
        spot = np.mean(dataset.xy(*np.nonzero(dataset.read(1) > 145)), axis=1)
        pixel = spot_unit * (400, 300) - 0.5
        expected, uncorrected = project_to_dataset_crs(dataset, [fix.ground_at(*pixel), flat.ground_at(*pixel)])
    assert np.hypot(*(spot - expected)) < 0.1 < 3 < np.hypot(*(spot - uncorrected))


def test_georeferenced_horizon_photo_is_limited_in_size(tmp_path, monkeypatch):
    monkeypatch.setattr(georeference, "MAX_SIDE_PX", 200)
    image = np.full((450, 600, 3), 40, np.uint8)
    image[:130] = 250  # Sky.
    write_georeferenced(image, create_exact_fix(pitch_deg=-12), tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as dataset:
        assert max(dataset.shape) == pytest.approx(200, rel=0.03)
        assert dataset.read(masked=True).max() < 60
