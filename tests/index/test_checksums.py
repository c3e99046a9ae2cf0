"""Detection of index files that are damaged without a change of size."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from click.testing import CliRunner

from geoloc import GeolocError, Locator, build_index
from geoloc.cli.main import geoloc
from geoloc.index import checksums
from geoloc.index.level import Window
from geoloc.index.reading import Index

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module", autouse=True)
def small_chunks():
    """Shrink the chunks, so that a small index has files that are verified lazily."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checksums, "CHUNK_BYTES", 1024)
        patch.setattr(checksums, "HEADER_BYTES", 1024)
        yield


@pytest.fixture(scope="module")
def intact_index(small_chunks, landscape, tmp_path_factory):
    directory = tmp_path_factory.mktemp("checksums")
    map_path = landscape.write_map(directory / "map.tif", landscape.grid(200, 200, 0.5))
    with rasterio.open(map_path) as sheet:
        georeference = sheet.crs, sheet.transform @ rasterio.Affine.scale(40)
    with rasterio.open(directory / "dem.tif", "w", "GTiff", 10, 10, 1, *georeference, "float32") as dem:
        dem.write(np.full((1, 10, 10), 100.0))
    build_index(map_path, directory / "index", dem=directory / "dem.tif", dem_unit="m")
    return directory / "index"


@pytest.fixture
def index_copy(intact_index, tmp_path):
    return shutil.copytree(intact_index, tmp_path / "index")


def flip_bit(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def read_all_levels(index):
    for level in index.levels:
        window = Window(0, 0, *level.shape[::-1])
        level.read_image(window)
        level.find_nearest_cells(level.read_cells(window).valid_vectors, 1, 1000)


@pytest.mark.parametrize("offset", [20, -20])
def test_damage_to_any_file_raises_error_that_names_it(index_copy, offset):
    read_all_levels(Index(index_copy))
    paths = [path for path in (index_copy / "build-1").rglob("*.*") if path.parent.name in ("build-1", "level0")]
    assert len(paths) == 11
    for path in (path for path in paths if path.name not in ("crc32.json", "manifest.sha256")):
        flip_bit(path, offset)
        with pytest.raises(GeolocError, match=re.escape(f"{path} is damaged")):
            read_all_levels(Index(index_copy))
        flip_bit(path, offset)


@pytest.mark.parametrize("name", ["embeddings.npy", "imagery.bin", "tiles.faiss"])
def test_opening_skips_body_of_large_file_but_index_info_verifies_it(index_copy, name):
    flip_bit(index_copy / "build-1/level0" / name, -20)
    assert Index(index_copy).levels
    assert f"{name} is damaged" in CliRunner().invoke(geoloc, ["index", "info", str(index_copy)]).stderr


def test_damaged_checksum_file_is_reported(index_copy):
    flip_bit(index_copy / "build-1/level0/crc32.json", 0)
    with pytest.raises(GeolocError, match=r"crc32\.json is damaged"):
        Index(index_copy)


def test_manifest_may_be_reformatted_but_not_changed(index_copy):
    path = index_copy / "manifest.json"
    content = json.loads(path.read_text())
    path.write_text(json.dumps(content, indent=4, sort_keys=True), newline="\r\n")
    assert Index(index_copy).levels
    content["grid"]["west_m"] += 100
    path.write_text(json.dumps(content))
    with pytest.raises(GeolocError, match=r"manifest\.json is damaged"):
        Index(index_copy)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("name", "offset"), [("encoder.safetensors", -20), ("level0/valid.npy", 12)])
def test_index_without_checksums_rejects_damaged_encoder_or_header(tmp_path, version, name, offset):
    directory = shutil.copytree(STORED / f"format-{version}/index", tmp_path / "index")
    flip_bit(next(directory.rglob(name)), offset)
    with pytest.raises(GeolocError, match="is damaged"):
        Locator.open(directory)
