"""`geoloc map fetch`, against a loopback server."""

import re
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from click.testing import CliRunner
from map_pattern import make_scene, measure_error, save_raster
from map_server import TILES, encode_png, serve_maps

from geoloc.cli.main import geoloc
from geoloc.inputs.maps import fetch
from geoloc.inputs.maps.mosaic import open_map
from geoloc.inputs.maps.terrain import open_terrain

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def make_command(url, output_directory):
    options = ["--around", "47,8,100", "--out", output_directory / "map.tif"]
    return [sys.executable, "-c", "from geoloc.cli.main import main; main()", "map", "fetch", url, *options]


@pytest.fixture
def server():
    with serve_maps() as http_server:
        yield http_server


@pytest.fixture
def run_fetch(server, tmp_path, monkeypatch):
    monkeypatch.setattr(fetch, "RETRY_DELAYS_S", (0, 0))
    monkeypatch.chdir(tmp_path)

    def fetch_map(path, *options, radius_m=60):
        arguments = [server.url + path, "--around", f"47,8,{radius_m}", "--out", "map.tif", *options]
        return CliRunner().invoke(geoloc, ["map", "fetch", *arguments], catch_exceptions=False)

    return fetch_map


@pytest.mark.parametrize(
    ("path", "options", "resolution_m"),
    [
        (TILES, [], 0.41),
        ("/tms/512/{z}/{x}/{-y}.png", ["--resolution", "1"], 0.81),
        ("/ows?SERVICE=WMS&LAYERS=ortho&key=a%26b", [], 0.5),
        ("/wms?CRS=EPSG:4326", ["--layer", "ortho"], 0.5),
        ("/wms?SRS=EPSG:4326&VERSION=1.1.1&layers=ortho", [], 0.5),
        ("/WMTSCapabilities.xml", ["--layer", "b", "--resolution", "0.8"], 0.81),
    ],
)
def test_fetch_georeferences_each_kind_of_service(run_fetch, tmp_path, caplog, capfd, path, options, resolution_m):
    result = run_fetch(path, *options)
    assert result.exit_code == 0, result.stderr
    assert re.match(r"Fetching \d+ × \d+ px", capfd.readouterr().err)
    assert "holes" not in caplog.text
    assert [file.name for file in tmp_path.iterdir()] == ["map.tif"]
    opened_map = open_map([tmp_path / "map.tif"])
    assert opened_map.grid.resolution_m == pytest.approx(resolution_m, rel=0.02)
    assert opened_map.grid.width * resolution_m == pytest.approx(120, abs=4)
    assert measure_error(opened_map) < 1


def test_fetch_crops_cog_and_reports_missing_margin(server, tmp_path):
    bands, georeference = make_scene(pixel=0.25, side=640)
    server.cog = tmp_path / "cog.tif"
    rasterio.shutil.copy(save_raster(tmp_path / "plain.tif", bands, **georeference), server.cog, driver="COG")
    completed = subprocess.run(
        make_command(f"{server.url}/cog.tif", tmp_path), capture_output=True, encoding="utf-8", check=True
    )
    assert re.search(r"blank in 3\d % of the area", completed.stderr)
    opened_map = open_map([tmp_path / "map.tif"])
    assert opened_map.grid.resolution_m == pytest.approx(0.5, rel=0.01)
    assert measure_error(opened_map) < 1


def test_fetch_preserves_terrain_heights(run_fetch, tmp_path):
    assert run_fetch("/wms?layers=heights", "--terrain").exit_code == 0
    grid = open_map([save_raster(tmp_path / "a.tif", make_scene(side=100)[0], **make_scene(side=100)[1])]).grid
    assert open_terrain([tmp_path / "map.tif"]).read(grid).mean() == pytest.approx(401.3, abs=0.3)
    assert run_fetch(TILES, "--terrain").exit_code == 1


@pytest.mark.parametrize(("path", "layers"), [("/ows?service=WMS", "ortho"), ("/WMTSCapabilities.xml", "a, b")])
def test_fetch_without_layer_lists_layers(run_fetch, path, layers):
    assert run_fetch(path).stderr.endswith(f"--layer: {layers}\n")


@pytest.mark.parametrize("response", [503, b"<html>Too busy</html>"])
def test_fetch_retries_transient_failure(run_fetch, server, tmp_path, caplog, response):
    server.override_response = lambda path: response if server.requests.count(path) == 1 else None
    assert run_fetch(TILES).exit_code == 0
    assert "holes" not in caplog.text
    assert measure_error(open_map([tmp_path / "map.tif"])) < 1


@pytest.mark.parametrize(("response", "cause"), [(500, "failed 3 times"), (404, "blank in all")])
def test_persistent_failure_keeps_earlier_map(run_fetch, server, tmp_path, response, cause):
    run_fetch(TILES)
    earlier, server.override_response = (tmp_path / "map.tif").read_bytes(), lambda path: response
    assert cause in run_fetch(TILES).stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier]


@pytest.mark.parametrize(
    "blank",
    [404, encode_png(np.full((256, 256, 3), 255, np.uint8)), encode_png(np.eye(256, dtype=np.uint8) * 99)],
    ids=["absent", "white", "placeholder"],
)
def test_blank_tiles_are_masked_and_reported(run_fetch, server, tmp_path, caplog, blank):
    server.override_response = lambda path: blank if "/136897/" in path else None
    assert run_fetch(TILES, radius_m=100).exit_code == 0
    with rasterio.open(tmp_path / "map.tif") as file:
        assert (file.dataset_mask() == 0).mean() == pytest.approx(0.52, abs=0.01)
    assert "blank in 52 %" in caplog.text


def test_malformed_url_gives_clear_error(tmp_path):
    arguments = ["map", "fetch", "http://[127.0.0.1/a.tif", "--around", "47,8,100", "--out", str(tmp_path / "map.tif")]
    assert "not a valid address" in CliRunner().invoke(geoloc, arguments, catch_exceptions=False).stderr


def test_fetch_validates_arguments_before_download(run_fetch, server, tmp_path):
    assert "too large" in run_fetch(TILES, radius_m=20_000).stderr
    assert len(server.requests) <= 1
    (tmp_path / "map.tif").write_text("mine")
    assert "--overwrite" in run_fetch(TILES).stderr
    assert (tmp_path / "map.tif").read_text() == "mine"


def test_fetch_with_more_holes_replaces_earlier_map_only_with_overwrite(run_fetch, server, tmp_path):
    def fetch_with_holes(columns, *options):
        server.override_response = lambda path: 404 if any(f"/{column}/" in path for column in columns) else None
        return run_fetch(TILES, *options, radius_m=100)

    assert fetch_with_holes([]).exit_code == 0
    complete = (tmp_path / "map.tif").read_bytes()
    assert re.search(r"blank in 52 % .* map\.tif is kept.*--overwrite", fetch_with_holes([136897]).stderr)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [complete]
    assert fetch_with_holes([136897], "--overwrite").exit_code == 0
    assert (tmp_path / "map.tif").read_bytes() != complete
    assert fetch_with_holes([136897]).exit_code == 0  # Equal holes lose nothing.


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("path", "stop_signal"),
    [("/cog.tif", signal.SIGTERM), ("/WMTSCapabilities.xml", signal.SIGTERM), ("/wms?layers=ortho", signal.SIGINT)],
)
def test_stalled_fetch_excludes_second_fetch_and_stops_on_signal(run_fetch, server, tmp_path, path, stop_signal):
    stalled, released = threading.Event(), threading.Event()

    def stall_response(_path):
        stalled.set()
        released.wait()
        return 503

    def restore_sigint():  # A shell starts its background jobs with SIGINT ignored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    server.override_response = stall_response
    command = make_command(server.url + path, tmp_path)
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint)
    try:
        assert stalled.wait(120)
        assert "another run is writing map.tif" in run_fetch(TILES).stderr
        process.send_signal(stop_signal)
        stderr = process.communicate(timeout=15)[1]  # The pipe closes only after the worker has exited too.
    finally:
        process.kill()
        released.set()
    assert process.returncode != 0
    assert "Traceback" not in stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("command", [["map", "fetch", "a.tif", "--around", "47,8,100"], ["index", "build", "a.tif"]])
def test_repeated_out_option_is_rejected(tmp_path, command):
    result = CliRunner().invoke(geoloc, [*command, "--out", str(tmp_path / "a"), "--out", str(tmp_path / "b")])
    assert "--out is given 2 times" in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_FSIZE")
def test_failed_write_names_output_and_leaves_no_file(server, tmp_path):
    command = make_command(server.url + TILES, tmp_path)
    command[2] = f"from resource import *; setrlimit(RLIMIT_FSIZE, [20_000] * 2); {command[2]}"
    stderr = subprocess.run(command, capture_output=True, encoding="utf-8").stderr
    assert f"Error: cannot write {tmp_path / 'map.tif'}" in stderr
    assert list(tmp_path.iterdir()) == []
