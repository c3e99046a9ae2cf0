"""The readers and metrics of the public benchmarks, on generated datasets in their layouts."""

import cv2
import numpy as np
import pandas as pd
import pytest
import rasterio
import rasterio.shutil
import rasterio.vrt

from geoloc.cli.evaluate import run_job
from geoloc.errors import GeolocError
from geoloc.evaluation.flight import build_flight_scenes
from geoloc.evaluation.scoring.retrieval import score_query, summarise_queries
from geoloc.evaluation.settings import read_settings


def write_jpeg(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imencode(".jpg", image[..., ::-1])[1].tofile(path)


@pytest.fixture
def uav_visloc(landscape, photograph, tmp_path):
    """A dataset in which flight 07 has no angles, and the map of flight 09 has two sheets."""
    root, grid = tmp_path / "UAV_VisLoc_dataset", landscape.grid(256, 256, 1)
    frame, pose = photograph(10, -20, heading_deg=320, height_m=110, season="summer")
    true_position = landscape.plane.to_wgs84(pose.position_m)
    sheets = {
        "07": {"": grid},
        "09": {"_01-01": grid.window(0, 0, 128, 256), "_01-02": grid.window(128, 0, 128, 256)},
    }
    for name, angles in (("07", {}), ("09", {"Omega": 0.4, "Kappa": -1.2, "Phi1": -40.0, "Phi2": -35.5})):
        write_jpeg(root / name / f"drone/{name}_0001.JPG", frame.image)
        row = {
            "num": 1,
            "filename": f"{name}_0001.JPG",
            "date": "2018-10-23T06:13:14",
            "lat": true_position.lat,
            "lon": true_position.lon,
        }
        pd.DataFrame([row | {"height": 2310.5} | angles]).to_csv(root / name / f"{name}.csv", index=False)
        for suffix, window in sheets[name].items():
            sheet = landscape.write_map(tmp_path / "sheet.tif", window)
            with rasterio.open(sheet) as file, rasterio.vrt.WarpedVRT(file, crs="EPSG:4326") as reprojected:
                rasterio.shutil.copy(reprojected, root / name / f"satellite{name}{suffix}.tif", driver="GTiff")
    return root


def test_uav_visloc_reader_supplies_headings_but_not_heights(compose_config, uav_visloc):
    scenes = build_flight_scenes(read_settings(compose_config("benchmark=uav_visloc", f"root={uav_visloc}")))
    assert [scene.flight_name for scene in scenes] == ["07", "09"]
    assert [scene.grid.width * scene.grid.resolution_m for scene in scenes] == pytest.approx([256, 256], abs=4)
    telemetries = [scene.trials[0].load_frame().telemetry for scene in scenes]
    assert [(telemetry.heading_deg, telemetry.height_m) for telemetry in telemetries] == [(None, None), (320, None)]


def test_uav_visloc_is_scored_by_image_centre(compose_config, uav_visloc, tmp_path):
    run_job(compose_config("benchmark=uav_visloc", f"root={uav_visloc / '09'}", "risk_map=false"), tmp_path / "run")
    row = pd.read_csv(tmp_path / "run/results.csv", dtype={"flight": str}).iloc[0]
    assert (row.flight, row.right) == ("09", 1)
    assert row.median_m < 3


@pytest.mark.parametrize("benchmark", ["uav_visloc", "university1652"])
def test_benchmark_rejects_directory_with_another_layout(compose_config, benchmark, tmp_path):
    with pytest.raises(GeolocError, match="is not U"):
        run_job(compose_config(f"benchmark={benchmark}", f"root={tmp_path}"), tmp_path / "run")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [([], "with root=DIR"), (["root=.", "university1652.size_px=100"], "multiple of 32"), (["root=[a,b]"], "one path")],
)
def test_university1652_rejects_invalid_settings(compose_config, overrides, message, tmp_path):
    with pytest.raises(GeolocError, match=message):
        run_job(compose_config("benchmark=university1652", *overrides), tmp_path)


def test_university1652_retrieves_rotated_views_among_distractors(compose_config, landscape, tmp_path):
    imagery = landscape.reader("summer")(landscape.grid(768, 128, 1))[0]
    for index, satellite in enumerate(np.split(imagery, 6, axis=1)):
        for role in ("gallery", "query")[: 2 if index < 4 else 1]:
            write_jpeg(tmp_path / f"test/{role}_satellite/{index:04d}/{index:04d}.jpg", satellite)
            for quarter_turns in (1, 2):
                write_jpeg(
                    tmp_path / f"test/{role}_drone/{index:04d}/image-0{quarter_turns}.jpeg",
                    np.rot90(satellite, quarter_turns),
                )
    scores = {}
    for headings in (1, 4):
        overrides = "university1652.size_px=64", f"university1652.headings={headings}"
        run_job(compose_config("benchmark=university1652", f"root={tmp_path}", *overrides), tmp_path / "run")
        scores[headings] = pd.read_csv(tmp_path / "run/results.csv")
    assert scores[4][["queries", "recall_at_1", "ap"]].values.tolist() == [[8, 1, 1], [4, 1, 1]]
    assert (scores[1].ap < 0.9).all()


@pytest.mark.parametrize(
    ("ranks", "expected_ap"),
    [([1], 1), ([2], 1 / 4), ([1, 3], (1 + (1 / 2 + 2 / 3) / 2) / 2), ([], 0)],
)
def test_average_precision_uses_trapezoidal_rule(ranks, expected_ap):
    is_relevant = np.isin(np.arange(1, 6), ranks)
    assert score_query(-np.arange(5), is_relevant) == pytest.approx((min(ranks, default=np.inf), expected_ap))


def test_top_one_percent_recall_of_951_items_has_cutoff_11():
    metrics = summarise_queries(pd.DataFrame({"place": list("abcd"), "rank": [1, 10, 11, 12], "ap": 0.5}), 951)
    assert [metrics[name] for name in ("recall_at_1", "recall_at_10", "recall_top_1pct")] == [0.25, 0.5, 0.75]
