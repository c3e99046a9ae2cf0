"""Control points, ArcGIS corrections and GCJ-02."""

from itertools import product

import numpy as np
import pytest
from map_pattern import SITE, UTM, make_scene, measure_error, sample_pattern, save_raster
from rasterio import Affine
from rasterio.control import GroundControlPoint

from geoloc.errors import GeolocError
from geoloc.geometry.geodesy import LocalPlane
from geoloc.inputs.maps.gcj02 import from_gcj02, to_gcj02
from geoloc.inputs.maps.mosaic import open_map

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
SIDE_PX = 400
LATTICE_PX = np.array(list(product((10, 130, 270, 390), repeat=2)), float)
CIRCLE_PX = 200 + 190 * np.column_stack([np.cos(np.arange(8) * np.pi / 4), np.sin(np.arange(8) * np.pi / 4)])
TWO_LINES_PX = np.array(list(product((10, 100, 200, 300, 390), (20, 380))), float)
BANDS, GEOREFERENCE = make_scene(side=SIDE_PX)


def to_utm(points_px):
    return np.column_stack(GEOREFERENCE["transform"] @ tuple(points_px.T))


def open_with_control_points(directory, points_px, points_utm, bands=BANDS):
    points = [GroundControlPoint(y, x, *point) for (x, y), point in zip(points_px, points_utm, strict=True)]
    return open_map([save_raster(directory / "map.tif", bands, crs=UTM, gcps=points)])


def measure_max_offset_m(opened_map):
    """Return the largest position error of `opened_map` over `LATTICE_PX`."""
    georeference = opened_map.sources[0].georeference
    actual_utm = georeference.operation(georeference.to_lon_lat(LATTICE_PX), "FORWARD")
    return np.linalg.norm(actual_utm - to_utm(LATTICE_PX), axis=1).max()


@pytest.mark.parametrize("points_px", [CIRCLE_PX, CIRCLE_PX[:6], TWO_LINES_PX, CIRCLE_PX[::3]])
@pytest.mark.parametrize("noise_px", [0, 1])
def test_badly_spread_control_points_give_accurate_fit(tmp_path, caplog, points_px, noise_px):
    noisy_px = points_px + np.random.default_rng(0).normal(0, noise_px, points_px.shape)
    opened_map = open_with_control_points(tmp_path, noisy_px, to_utm(points_px))
    assert measure_max_offset_m(opened_map) < 3 * noise_px + 0.01
    assert measure_max_offset_m(opened_map) < opened_map.georeference_error_m < 5
    assert "outlier" not in caplog.text


@pytest.mark.parametrize("wrong_indices", [[0], [5], [3, 9]])
def test_wrong_control_points_are_dropped_and_named(tmp_path, caplog, wrong_indices):
    points_utm = to_utm(LATTICE_PX)
    points_utm[wrong_indices, 0] += 100
    assert measure_max_offset_m(open_with_control_points(tmp_path, LATTICE_PX, points_utm)) < 0.01
    assert caplog.text.count("is an outlier") == len(wrong_indices)
    assert "pixel {:.0f}, {:.0f} ".format(*LATTICE_PX[wrong_indices[0]]) in caplog.text


def test_curved_raster_gets_higher_degree(tmp_path):
    def distort(points_px):
        return points_px + 4e-4 * (points_px[:, ::-1] - 200) ** 2

    centres_px = np.mgrid[:SIDE_PX, :SIDE_PX][::-1].reshape(2, -1).T + 0.5
    bands = sample_pattern(SITE, UTM, *to_utm(distort(centres_px)).T).round().astype(np.uint8).reshape(BANDS.shape)
    assert measure_error(open_with_control_points(tmp_path, LATTICE_PX, to_utm(distort(LATTICE_PX)), bands)) < 1


@pytest.mark.parametrize(
    ("points_px", "offset_m"),
    [(LATTICE_PX[:4], 0), (CIRCLE_PX / 100, 0), (CIRCLE_PX[::2], 100)],
    ids=["collinear", "clustered", "too few to find the outlier"],
)
def test_control_points_that_determine_no_position_are_rejected(tmp_path, points_px, offset_m):
    points_utm = to_utm(points_px)
    points_utm[0] += offset_m
    with pytest.raises(GeolocError, match=r"control points of .*map\.tif"):
        open_with_control_points(tmp_path, points_px, points_utm)


def save_with_arcgis_points(directory, sources, targets, offset_m=(55, -40)):
    """Write the pattern with a transform that is wrong by `offset_m`, and a sidecar with the control points."""
    transform = Affine.translation(*offset_m) @ GEOREFERENCE["transform"]
    path = save_raster(directory / "map.tif", BANDS, crs=UTM, transform=transform)
    source_xml, target_xml = ("".join(f"<Double>{x}</Double>" for x in points.flat) for points in (sources, targets))
    (directory / "map.tif.aux.xml").write_text(
        '<PAMDataset><Metadata domain="xml:ESRI" format="xml"><GeodataXform><PolynomialOrder>1</PolynomialOrder>'
        f"<SourceGCPs>{source_xml}</SourceGCPs><TargetGCPs>{target_xml}</TargetGCPs>"
        "</GeodataXform></Metadata></PAMDataset>"
    )
    return path


def test_arcgis_correction_is_applied(tmp_path):
    targets = to_utm(CIRCLE_PX[::2])
    path = save_with_arcgis_points(tmp_path, np.add(targets, (55, -40)), targets)
    assert measure_max_offset_m(open_map([path])) < 0.01


def test_arcgis_points_that_restate_transform_are_ignored(tmp_path):
    path = save_with_arcgis_points(tmp_path, CIRCLE_PX * (1, -1), to_utm(CIRCLE_PX), offset_m=(0, 0))
    assert measure_max_offset_m(open_map([path])) < 0.01


@pytest.mark.parametrize("sources", [to_utm(CIRCLE_PX[:1]), CIRCLE_PX], ids=["one point", "other coordinates"])
def test_inapplicable_arcgis_correction_error_names_sidecar(tmp_path, sources):
    with pytest.raises(GeolocError, match=r"map\.tif\.aux\.xml holds an ArcGIS correction"):
        open_map([save_with_arcgis_points(tmp_path, sources, to_utm(CIRCLE_PX[: len(sources)]))])


def test_approximate_world_file_alone_is_rejected(tmp_path):
    (tmp_path / "map.tfwx").write_text("1\n0\n0\n-1\n0\n0\n")
    with pytest.raises(GeolocError, match=r"(?i)map\.tfwx holds an ArcGIS correction"):
        open_map([save_raster(tmp_path / "map.tif", BANDS, **GEOREFERENCE)])


def test_gcj02_matches_reference_point():
    # The test vector of the `coordtransform` libraries.
    wgs84, gcj02 = np.array([[116.404, 39.915]]), np.array([[116.41024449916938, 39.91640428150164]])
    assert to_gcj02(wgs84) == pytest.approx(gcj02, abs=1e-10)
    assert from_gcj02(gcj02) == pytest.approx(wgs84, abs=1e-9)


def test_gcj02_map_is_read_at_true_position(tmp_path):
    site = LocalPlane(39.915, 116.404)
    bands, georeference = make_scene(LocalPlane(39.91640428150164, 116.41024449916938), "EPSG:3857")
    opened_map = open_map([save_raster(tmp_path / "map.tif", bands, **georeference)], "GCJ-02")
    assert np.hypot(*opened_map.grid.plane.from_wgs84(site.lat, site.lon)) < 0.1
    assert measure_error(opened_map, site) < 1
