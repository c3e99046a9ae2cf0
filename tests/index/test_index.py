import errno
import json
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import rasterio
from filelock import FileLock

from geoloc import Fix, GeolocError, Locator, build_index
from geoloc.geometry.homography import apply
from geoloc.index import blocks, build
from geoloc.index.cells import normalise_vectors
from geoloc.index.codes import pack_codes, unpack_codes
from geoloc.index.level import Window
from geoloc.index.reading import Index
from geoloc.inputs.maps.mosaic import open_map

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def small_map(landscape, tmp_path_factory):
    return landscape.write_map(tmp_path_factory.mktemp("small") / "small.tif", landscape.grid(200, 200, 0.5))


@pytest.fixture
def index_copy(index_path, tmp_path):
    return shutil.copytree(index_path, tmp_path / "Zürich (copy)")


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.*") if path.is_file()}


def test_level_resolutions_double_from_map_resolution(locator):
    assert locator.index.resolutions_m == pytest.approx([0.5, 1, 2, 4], rel=1e-3)


@pytest.mark.parametrize("resolution_m", [0.5, 2])
def test_index_imagery_aligns_with_map(locator, map_path, resolution_m):
    window = locator.index.grid.at_resolution(resolution_m).window(20, 30, 150, 150)
    stored, source = (reader.read(window)[0].astype(int) for reader in (locator.index, open_map([map_path])))
    assert np.abs(stored - source).mean() < 0.7 * np.abs(stored[1:] - source[:-1]).mean()


def test_four_bit_codes_preserve_direction():
    vectors = normalise_vectors(np.random.default_rng(0).normal(size=(100, 80)))
    assert (unpack_codes(pack_codes(vectors)) * vectors).sum(1).min() > 0.98


def test_moved_read_only_index_locates(index_copy, photograph):
    for path in index_copy.rglob("*.*"):
        path.chmod(0o444)
    assert isinstance(Locator.open(index_copy).locate(photograph()[0]), Fix)


def test_nearest_pads_when_count_exceeds_cell_count(locator):
    neighbours = locator.index.levels[-1].find_nearest_cells(np.eye(3, 80), 1000, 1000)
    assert (neighbours >= 0).all(axis=2).sum(axis=1).tolist() == [locator.index.manifest.tiles[-1]] * 3


def test_masked_hole_has_no_valid_cells(small_map, tmp_path):
    with rasterio.open(shutil.copy(small_map, tmp_path / "hole.tif"), "r+") as holed:
        holed.write_mask(np.pad(np.zeros((200, 200), bool), 100, constant_values=True))
    build_index(tmp_path / "hole.tif", tmp_path / "index")
    valid = Index(tmp_path / "index").levels[0].valid
    assert not valid[13:37, 13:37].any()
    assert valid[1:11, 1:49].all()


@pytest.mark.parametrize(
    "name", ["level0/tiles.faiss", "level1/embeddings.npy", "encoder.safetensors", "manifest.json"]
)
def test_truncated_index_error_names_file(index_copy, name):
    [path] = index_copy.rglob(name)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(GeolocError, match=name.split("/")[-1]):
        Locator.open(index_copy)


def test_newer_index_format_is_rejected(index_copy):
    (index_copy / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(GeolocError, match="newer"):
        Locator.open(index_copy)


def test_rebuild_replaces_index_without_leftovers(index_copy, small_map):
    build_index(small_map, index_copy)
    assert Index(index_copy).manifest.sources == ["small.tif"]
    assert list(index_copy.parent.iterdir()) == [index_copy]
    assert {path.name for path in index_copy.iterdir()} == {"manifest.json", "build-2"}


def test_open_index_survives_rebuild(index_copy, small_map, photograph, locator):
    opened, frame = Locator.open(index_copy), photograph(150, 150)[0]
    build_index(small_map, index_copy)
    assert opened.locate(frame).position == locator.locate(frame).position


def test_build_refuses_directory_that_is_not_an_index(small_map, tmp_path):
    (tmp_path / "fixes.csv").write_text("mine")
    for out in (tmp_path, tmp_path / "fixes.csv"):
        with pytest.raises(GeolocError, match="not an index"):
            build_index(small_map, out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_rebuild_keeps_user_files_inside_index(small_map, tmp_path):
    out = shutil.copytree(STORED / "format-1/index", tmp_path / "index")
    user_files = {
        out / "fixes.csv",
        out / "level0/notes/mine.npy",
        out / "level1/mine.npy",
        out / "build-7/level0/mine.bin",
    }
    for path in user_files:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    manifest = build_index(small_map, out)
    assert set(out.rglob("*.*")) == user_files | {out / name for name in (*manifest.file_bytes, "manifest.json")}
    assert {path.read_text() for path in user_files} == {"mine"}


def test_build_never_replaces_output_directory_itself(small_map, tmp_path, monkeypatch):
    (tmp_path / "disk/lost+found").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "disk")
    before = [(tmp_path / "disk").stat().st_ino, tmp_path.stat().st_mtime_ns]
    for _ in range(2):
        build_index(small_map, ".")
    assert Index(Path()).manifest.sources == ["small.tif"]
    assert [(tmp_path / "disk").stat().st_ino, tmp_path.stat().st_mtime_ns] == before


def test_rejected_map_leaves_no_directory(tmp_path):
    with pytest.raises(GeolocError, match="does not exist"):
        build_index(tmp_path / "gone.tif", tmp_path / "index")
    assert not any(tmp_path.iterdir())


def test_concurrent_build_is_refused(small_map, tmp_path):
    (tmp_path / ".building").mkdir()
    with FileLock(tmp_path / ".building/lock"), pytest.raises(GeolocError, match="another build"):
        build_index(small_map, tmp_path)
    assert (tmp_path / ".building").exists()


def test_map_accuracy_defaults_to_basemap_and_includes_datum_error(locator, small_map, tmp_path):
    assert (locator.index.manifest.map_accuracy_m, locator.index.manifest.map_accuracy_stated) == (15, False)
    with rasterio.open(shutil.copy(small_map, tmp_path / "british.tif"), "r+") as moved:
        moved.crs, moved.transform = "EPSG:27700", rasterio.Affine(2, 0, 450_000, 0, -2, 250_000)
    manifest = build_index(tmp_path / "british.tif", tmp_path / "index", map_accuracy_m=0.5)
    assert manifest.map_accuracy_stated
    assert 1 < manifest.map_accuracy_m < 2.1


@pytest.mark.parametrize(("stored_m", "used_m"), [(3.5, 15), (1.0, 1.0)])
def test_format_1_default_accuracy_is_raised(tmp_path, stored_m, used_m):
    path = shutil.copytree(STORED / "format-1/index", tmp_path / "index") / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"map_accuracy_m": stored_m}))
    assert Index(path.parent).manifest.map_accuracy_m == used_m


def test_index_size_excludes_gap_between_sheets(small_map, tmp_path):
    with rasterio.open(shutil.copy(small_map, tmp_path / "far.tif"), "r+") as far:
        far.transform = rasterio.Affine.translation(30_000, -30_000) @ far.transform
        far.write(far.read()[:, ::-1])
    maps, dems = [small_map, tmp_path / "far.tif"], [tmp_path / "100.tif", tmp_path / "700.tif"]
    for source, path in zip(maps, dems, strict=True):
        with rasterio.open(source) as sheet:
            georeference = sheet.crs, sheet.transform @ rasterio.Affine.scale(40)
        with rasterio.open(path, "w", "GTiff", 10, 10, 1, *georeference, "float32") as dem:
            dem.write(np.full((1, 10, 10), float(path.stem)))
    manifest, index = build_index(maps, tmp_path / "index", dem=dems), Index(tmp_path / "index")
    assert sum(size for name, size in manifest.file_bytes.items() if "encoder" not in name) < 3e6
    level, centres_m = index.levels[0], open_map(maps).outlines_m.mean(axis=1)
    assert index.terrain(centres_m) == pytest.approx([100, 700])
    for centre_m in centres_m:
        window = Window.from_points(apply(level.grid.plane_to_pixels, centre_m[None]), margin=8)
        cells = level.read_cells(window)
        neighbours = level.find_nearest_cells(cells.valid_vectors, 1, 4)[:, 0] - (window.column, window.row)
        assert cells.valid.all()
        assert (neighbours == cells.positions).all(axis=1).mean() > 0.9
    assert index.read(index.grid.at_resolution(20))[1].sum() == pytest.approx(2 * 10**2, rel=0.3)


def test_full_disk_keeps_earlier_index_and_build_resumes(index_copy, small_map, tmp_path, monkeypatch):
    before, embedded = read_files(index_copy), []

    def fail_second_block(block, **arguments):
        embedded.append(block.path)
        if len(embedded) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        blocks.embed_block(block, **arguments)

    monkeypatch.setattr(build, "embed_block", fail_second_block)
    with pytest.raises(GeolocError, match="No space"):
        build_index(small_map, index_copy)
    assert before.items() <= read_files(index_copy).items()
    build_index(small_map, index_copy)
    assert embedded.count(embedded[0]) == 1
    build_index(small_map, tmp_path / "unbroken")
    resumed, uninterrupted = read_files(index_copy / "build-2"), read_files(tmp_path / "unbroken/build-1")
    # These two cover the manifest, which names the data directory.
    differing = {Path("manifest.sha256"), Path("crc32.json")}
    assert {name for name in resumed | uninterrupted if resumed[name] != uninterrupted[name]} == differing


@pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_FSIZE")
def test_failed_write_names_file_and_keeps_earlier_index(index_copy, small_map):
    before = read_files(index_copy)
    program = "from resource import *; setrlimit(RLIMIT_FSIZE, [10**6] * 2); import geoloc.cli.main as m; m.main()"
    command = [sys.executable, "-c", program, "index", "build", small_map, "--out", index_copy]
    stderr = subprocess.run(command, capture_output=True, encoding="utf-8").stderr
    assert re.fullmatch(r"Error: cannot write .*encoder\.safetensors: File too large.*resumes the build\n", stderr)
    assert read_files(index_copy) == before


def test_cluster_build_survives_worker_loss(landscape, photograph, tmp_path):
    from distributed import LocalCluster

    long_map = landscape.write_map(tmp_path / "long.tif", landscape.grid(3000, 150, 0.5))
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        killed = []

        def kill_busy_worker():
            for _ in range(6000):
                if busy := [worker.name for worker in list(cluster.scheduler.workers.values()) if worker.processing]:
                    cluster.workers[busy[0]].process.process._process.kill()
                    return killed.append(busy[0])
                time.sleep(0.01)
            return None

        killer = threading.Thread(target=kill_busy_worker)
        killer.start()
        manifest = build_index(long_map, tmp_path / "cluster", scheduler=cluster.scheduler_address)
        killer.join()
    assert killed
    assert manifest.tiles == build_index(long_map, tmp_path / "local").tiles
    frame = photograph(heading_deg=0)[0]
    on_cluster, local = (Locator.open(tmp_path / name).locate(frame) for name in ("cluster", "local"))
    assert on_cluster.position.compute_distance_m(local.position) < 0.5
