import numpy as np
import PIL.Image
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL.ExifTags import IFD

from geoloc.errors import GeolocError
from geoloc.geometry.geodesy import LatLon
from geoloc.inputs.truth import read_photo_truth, read_truth


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("truth") / "truth.csv"


def parse_truth_rows(path, rows, encoding="utf-8"):
    path.write_text(f"Filename;Latitude;Longitude\n{rows}\n", encoding=encoding)
    return read_truth(path)


@pytest.mark.parametrize(
    "lat",
    [
        "-33.51",
        "−33,510",
        "33.51° S",
        "33.51s",
        "-3.351E+01",
        "33°30'36\"S",
        "33º 30′ 36,0″ south",
        "S 33 30.6",
        "-33:30:36",
        "33-30-36S",
        "33d 30m 36s S",
        "-33d30m36s",
        "33 deg 30' 36.00'' S",
    ],
)
def test_read_truth_parses_common_angle_notations(path, lat):
    assert (
        parse_truth_rows(path, f"frames/a.jpg;{lat};0°30'W")["a.jpg"].compute_distance_m(LatLon(-33.51, -0.5)) < 0.001
    )


def test_read_truth_accepts_cp1252_degree_signs(path):
    assert parse_truth_rows(path, "a.jpg;33°30’N;-0°30’", encoding="cp1252") == {"a.jpg": LatLon(33.5, -0.5)}


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.floats(-90, 90), st.floats(-180, 180))
def test_positions_round_trip_through_degrees_minutes_and_seconds(path, lat, lon):
    def format_angle(angle, hemispheres):
        minutes, seconds = divmod(abs(angle) * 3600, 60)
        return f"{minutes // 60:.0f}°{minutes % 60:.0f}'{seconds:.4f}\"{hemispheres[angle < 0]}"

    truth = parse_truth_rows(path, f"a;{format_angle(lat, 'NS')};{format_angle(lon, 'EW')}\nb;{lat:.8f};{lon:.8f}")
    assert max(position.compute_distance_m(LatLon(lat, lon)) for position in truth.values()) < 0.01


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b;120.7;24.2", "swapped"),
        ("b;20.7E;24.2N", "swapped"),
        ("b;-20.7N;24.2", "disagree"),
        ("b;20 75 00;24", "end at 60"),
        ("b;5200000;400000", "WGS84"),
        ("b;20;", "lon is empty"),
        ("a;3;4", "another position"),
    ],
)
def test_invalid_row_raises_with_line_and_cause(path, row, cause):
    with pytest.raises(GeolocError, match=f"line 3: .*{cause}"):
        parse_truth_rows(path, f"a;1;2\n{row}")


def test_georeferenced_photo_truth_is_its_centre(tmp_path):
    grid = {"crs": "EPSG:32632", "transform": rasterio.Affine(1, 0, 499_996, 0, -1, 3), "width": 8, "height": 6}
    with rasterio.open(tmp_path / "a.tif", "w", count=1, dtype="uint8", **grid) as frame:
        frame.write(np.zeros((1, 6, 8), np.uint8))
    assert read_photo_truth(tmp_path / "a.tif").compute_distance_m(LatLon(0, 9)) < 0.001


def test_plain_photo_truth_is_gps_position_or_none(tmp_path):
    exif = PIL.Image.Exif()
    exif[IFD.GPSInfo] = {1: "S", 2: (33, 30, 0), 3: "E", 4: (151, 15, 0)}
    PIL.Image.new("RGB", (8, 6)).save(tmp_path / "a.jpg", exif=exif)
    PIL.Image.new("RGB", (8, 6)).save(tmp_path / "b.png")
    assert (read_photo_truth(tmp_path / "a.jpg"), read_photo_truth(tmp_path / "b.png")) == (LatLon(-33.5, 151.25), None)
