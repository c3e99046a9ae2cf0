"""Training pairs from a flight's own fixes, and from the user's own function."""

import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from geoloc.errors import GeolocError
from geoloc.training.data.flight import cut_frame_pair, extract_flight_sites
from geoloc.training.data.plugin import load_plugin_sites


def measure_shift_px(dates):
    grey = [cv2.cvtColor(date, cv2.COLOR_RGB2GRAY).astype(np.float32) for date in dates]
    return np.hypot(*cv2.phaseCorrelate(*grey)[0])


def write_flight(directory, map_path, photograph, easts_m):
    (directory / "frames").mkdir()
    shutil.copy(map_path, directory / "map.tif")
    for index, east_m in enumerate(easts_m):
        frame, _ = photograph(east_m, season="summer")
        cv2.imwrite(str(directory / f"frames/{index}.jpg"), frame.image[..., ::-1])
    rows = "".join(f"{index}.jpg,90,40,70\n" for index in range(len(easts_m)))
    (directory / "telemetry.csv").write_text(f"file,height_m,heading_deg,hfov_deg\n{rows}")
    return str(directory)


def test_flight_sites_are_aligned_and_split_without_overlap(map_path, index_path, photograph, tmp_path):
    west, overlapping, middle, hovering, off_the_map = -140, -100, 60, 62, 900
    root = write_flight(tmp_path, map_path, photograph, [west, overlapping, middle, hovering, off_the_map])
    (tmp_path / "frames/broken.jpg").write_text("no photo")
    sites = extract_flight_sites(root, 0, 0.2, index=str(index_path))
    assert [site.name for site in sites] == ["train_2_2", "validation_0_0"]
    assert max(measure_shift_px(site.load()) for site in sites) < 1


def test_flight_marks_overlapping_validation_sites_as_dependent(map_path, index_path, photograph, tmp_path):
    root = write_flight(tmp_path, map_path, photograph, [-140, -100, 60, 100])
    sites = extract_flight_sites(root, 0, 0.5, index=str(index_path))
    assert [site.is_independent for site in sites if site.name.startswith("validation")] == [True, False]


def test_flight_without_disjoint_fixes_is_rejected(map_path, index_path, photograph, tmp_path):
    with pytest.raises(GeolocError, match="too few confident fixes on separate ground"):
        extract_flight_sites(write_flight(tmp_path, map_path, photograph, [0, 30]), 0, 0.2, index=str(index_path))


def test_cut_frame_pair_aligns_oblique_frame(locator, photograph):
    frame, _ = photograph(pitch_deg=-55, season="summer")
    pair = cut_frame_pair("", frame.image, locator.locate(frame), locator.index)
    assert min(pair.dates[0].shape[:2]) > 100
    assert measure_shift_px(pair.dates) < 1


def test_cut_frame_pair_follows_terrain(locator, landscape, photograph):
    def compute_heights_m(points_m):
        return 10 * np.sin(points_m[:, 0] / 15) ** 2

    fix = locator.locate(photograph(season="summer")[0])
    frame, _ = photograph(season="summer", terrain=compute_heights_m)
    origin_m = locator.index.grid.plane.from_wgs84(landscape.plane.lat, landscape.plane.lon)
    ground = replace(fix.projection.ground, relief=lambda points_m: compute_heights_m(points_m - origin_m))
    correlations = []
    for projection in (fix.projection, replace(fix.projection, ground=ground)):
        pair = cut_frame_pair("", frame.image, replace(fix, projection=projection), locator.index)
        correlations.append(cv2.matchTemplate(*pair.dates, cv2.TM_CCOEFF_NORMED).item())
    assert correlations[1] > 0.9 > correlations[0]


def test_load_plugin_sites_calls_function_and_checks_result():
    assert len(load_plugin_sites("geoloc.training.data.generated:generate_sites", {"count": 3})) == 3
    with pytest.raises(GeolocError, match="must return a list of"):
        load_plugin_sites("sys:getdefaultencoding", {})
