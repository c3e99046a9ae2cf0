"""The evaluation job from end to end."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pandas as pd
import pytest
import rasterio

from geoloc import Locator, Telemetry, build_index
from geoloc.cli.evaluate import run_job
from geoloc.errors import GeolocError
from geoloc.evaluation.flight import RecordedFlight, photo_trial, read_flight
from geoloc.evaluation.scoring.risk import compute_risk
from geoloc.geometry.geodesy import LatLon
from geoloc.outputs.copies.georeference import write_georeferenced


@pytest.fixture
def flight(map_path, photograph, landscape, tmp_path):
    """A flight directory with one photo and one corrupt file."""
    directory = tmp_path / "flight"
    (directory / "frames").mkdir(parents=True)
    shutil.copy(map_path, directory / "map.tif")
    frame, pose = photograph(30, -20, season="summer")
    cv2.imwrite(str(directory / "frames/<b>.JPG"), frame.image[..., ::-1])
    (directory / "frames/broken.jpg").write_text("no photo")
    (directory / "telemetry.csv").write_text(
        "file,height_m,heading_deg,hfov_deg\n<b>.JPG,90,40,70\nbroken.jpg,90,40,70\n"
    )
    position = landscape.plane.to_wgs84(pose.position_m)
    coordinates = f"44 59 {(position.lat - 44 - 59 / 60) * 3600:.4f} N,{position.lon}"
    (directory / "truth.csv").write_text(f"file,lat,lon\n<b>,{coordinates}\nbroken.jpg,{coordinates}\n")
    return directory


def test_sweep_compares_methods_and_is_reproducible_from_its_cache(compose_config, tmp_path, capsys):
    overrides = "altitude=500", "frames=3", "baseline_frames=1", "methods=[geoloc,sift]", "frame_px=[320,180]"
    config = compose_config(*overrides, f"cache={tmp_path / 'cache'}")
    run_job(config, tmp_path / "first")
    (manifest,) = tmp_path.glob("cache/*/manifest.json")
    built_ns = manifest.stat().st_mtime_ns
    run_job(config, tmp_path / "second")
    results = pd.read_csv(tmp_path / "first/results.csv")
    assert results[["method", "altitude_m", "frames"]].values.tolist() == [["geoloc", 500, 3], ["sift", 500, 1]]
    assert (results.median_m < 1).all()
    assert (tmp_path / "first/results.csv").read_bytes() == (tmp_path / "second/results.csv").read_bytes()
    assert manifest.stat().st_mtime_ns == built_ns
    assert "generated" in capsys.readouterr().out
    assert set(re.findall(r'src="(\w+):', (tmp_path / "first/report.html").read_text("utf-8"))) == {"data"}
    with rasterio.open(tmp_path / "first/risk.tif") as risk:
        assert risk.bounds.right - risk.bounds.left == pytest.approx(577, abs=35)


def test_flight_scoring_counts_corrupt_file_as_miss(compose_config, flight, index_path, tmp_path):
    run_job(compose_config(f"flight={flight}", f"index={index_path}", "risk_map=false"), tmp_path / "run")
    errors = pd.read_csv(tmp_path / "run/errors.csv")
    assert errors.method.tolist() == ["geoloc", "geoloc adjusted"] * 2
    assert errors.status.tolist() == ["fix", "fix", "error", "error"]
    assert (errors.error_m[:2] < 3).all()
    assert (errors.error_m[2:] == np.inf).all()
    assert pd.read_csv(tmp_path / "run/results.csv").recall_at_1[0] == 0.5
    assert "frames/&lt;b&gt;.JPG" in (tmp_path / "run/report.html").read_text("utf-8")


def test_survey_is_measured_independently_and_adjusted(compose_config, landscape, photograph, tmp_path):
    directory, eastings_m = tmp_path / "survey", range(-60, 241, 50)
    (directory / "frames").mkdir(parents=True)
    # The map ends 125 m east of the origin, so only tie points can place the last photo.
    landscape.write_map(directory / "map.tif", landscape.grid(250, 200, 0.5))
    rows = []
    for index, east_m in enumerate(eastings_m):
        frame, pose = photograph(east_m, 0, heading_deg=0, season="summer")
        cv2.imwrite(str(directory / f"frames/{index}.png"), frame.image[..., ::-1])
        rows.append({"file": f"{index}.png"} | vars(frame.telemetry) | vars(landscape.plane.to_wgs84(pose.position_m)))
    pd.DataFrame(rows).drop(columns=["lat", "lon"]).to_csv(directory / "telemetry.csv", index=False)
    pd.DataFrame(rows)[["file", "lat", "lon"]].to_csv(directory / "truth.csv", index=False)
    run_job(compose_config(f"flight={directory}"), tmp_path / "run")
    results = pd.read_csv(tmp_path / "run/results.csv", index_col="method")
    assert results.frames.to_dict() == {"geoloc": len(rows), "geoloc adjusted": len(rows)}
    assert 0 < results.right["geoloc"] < results.right["geoloc adjusted"] == 1
    assert results.gain["geoloc adjusted"] == pytest.approx(1 - results.right["geoloc"], abs=0.001)
    last_photo = pd.read_csv(tmp_path / "run/predictions.csv", keep_default_na=False).tail(2)
    assert last_photo[["status", "source"]].values.tolist() == [["no_fix", ""], ["fix", "ties"]]
    report = (tmp_path / "run/report.html").read_text("utf-8")
    assert "<td>geoloc<td>" in report
    assert "<td>geoloc adjusted<td>" in report


def test_evaluation_does_not_overwrite_truth_file_of_flight(compose_config, flight):
    truth = (flight / "truth.csv").read_bytes()
    with pytest.raises(GeolocError, match="not from an earlier evaluation"):
        run_job(compose_config(f"flight={flight}"), flight)
    assert (flight / "truth.csv").read_bytes() == truth


def test_read_flight_uses_georeferenced_centre_without_truth_file(flight, photograph, locator, landscape):
    (flight / "truth.csv").unlink()
    with pytest.raises(GeolocError, match="has a true position"):
        read_flight(flight)
    frame, pose = photograph(season="summer")
    write_georeferenced(frame.image, locator.locate(frame), flight / "frames/placed.tif")
    (trial,) = read_flight(flight)[0].trials
    assert trial.camera is None
    assert trial.centre.compute_distance_m(landscape.plane.to_wgs84(pose.position_m)) < 2


def test_risk_is_higher_on_water_than_on_land(landscape, tmp_path):
    path = landscape.write_map(tmp_path / "lake.tif", landscape.grid(512, 256, 1))
    with rasterio.open(path, "r+") as file:
        noise = np.random.default_rng(0).integers(0, 4, (3, 256, 256), np.uint8)
        file.write(noise + np.uint8([40, 60, 90])[:, None, None], window=((0, 256), (256, 512)))
    build_index(path, tmp_path / "index")
    _, risk = compute_risk(Locator.open(tmp_path / "index"), 90)
    assert np.nanmin(risk[8:-8, 42:-8]) > np.nanmedian(risk[8:-8, 8:24]) + 0.1


def build_flight(*truths):
    trials = [photo_trial(name, Path(name), Telemetry(), camera) for name, camera in truths]
    return RecordedFlight("survey", [Path("map.tif")], trials)


@pytest.mark.parametrize(
    ("flights", "message"),
    [
        (build_flight(("a", LatLon(1, 2))), "must return a list"),
        ([build_flight(("a", LatLon(1, 2)), ("a", LatLon(1, 3)))], "the name a 2 times"),
        ([build_flight(("a", LatLon(1, 2)))] * 2, "the name survey 2 times"),
        ([build_flight(("a", None))], "gives a no true position"),
    ],
)
def test_invalid_result_of_dataset_reader_raises_before_prediction(
    compose_config, monkeypatch, tmp_path, flights, message
):
    monkeypatch.setitem(sys.modules, "my_plugins", SimpleNamespace(read=lambda root: flights))
    with pytest.raises(GeolocError, match=message):
        run_job(compose_config("dataset=my_plugins:read", "root=."), tmp_path)


PLUGIN_SOURCE = """
import numpy as np

from geoloc.evaluation.flight import read_flight
from geoloc.matching.matcher import Matches


class NullMatcher:
    view_px = 128**2

    def __init__(self, weights, device):
        assert device == "cpu"

    def match(self, view, patch):
        return Matches(np.zeros((0, 2)), np.zeros((0, 2)))


class NullBaseline:
    def __init__(self, area, weights, device):
        assert device == "cpu"

    def locate(self, frame):
        return None


def read_flights(root):
    return read_flight(root / "flight")
"""


def test_matcher_baseline_and_dataset_plugins_load_from_working_directory(flight, index_path, tmp_path):
    (tmp_path / "my_plugins.py").write_text(PLUGIN_SOURCE)
    plugins = (
        "methods=[geoloc,geoloc+my_plugins:NullMatcher,my_plugins:NullBaseline]",
        "dataset=my_plugins:read_flights",
        "root=.",
    )
    overrides = f"index={index_path}", "risk_map=false", "device=cpu", "adjust=false", "hydra.run.dir=run"
    script = Path(__file__).parents[2] / "evaluate.py"
    subprocess.run([sys.executable, script, *plugins, *overrides], cwd=tmp_path, check=True)
    results = pd.read_csv(tmp_path / "run/results.csv")
    assert results[["method", "fixes"]].values.tolist() == [
        ["geoloc", 1],
        ["geoloc+my_plugins:NullMatcher", 0],
        ["my_plugins:NullBaseline", 0],
    ]
