"""Finding photos and map sheets in directories, without omitting any in silence."""

import errno
import os
from pathlib import Path

import PIL.Image
import pytest
from map_pattern import make_scene, save_raster

from geoloc.errors import GeolocError
from geoloc.inputs.maps.mosaic import open_map
from geoloc.inputs.photos.discovery import find_photos


def create_images(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.new("RGB", (256, 256), "grey").save(directory / name)


def create_sheet(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    bands, georeference = make_scene()
    return save_raster(path, bands, **georeference)


def find_photo_names(directory):
    return [path.relative_to(directory).as_posix() for path in find_photos([directory])]


@pytest.fixture
def deny_listing(monkeypatch):
    """Return a function that makes a directory unreadable. File modes would not restrict root."""
    denied, scandir = set(), os.scandir

    def scan_unless_denied(path="."):
        if not isinstance(path, int) and Path(path) in denied:
            raise PermissionError(errno.EACCES, "Permission denied", os.fspath(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scan_unless_denied)
    return denied.add


def test_cover_image_does_not_hide_photos_in_subdirectories(tmp_path):
    names = ["cover.jpg", "day1/a.jpg", "day1/b.jpg", "day2/a.jpg"]
    create_images(tmp_path, *names)
    assert find_photo_names(tmp_path) == names


def test_skipped_subdirectories_of_flight_are_named_in_warnings(tmp_path, caplog, deny_listing):
    create_images(tmp_path, "a.jpg", "b.jpg", "thumbs/small/a.jpg", "locked/c.jpg")
    (tmp_path / "logs").mkdir()
    deny_listing(tmp_path / "locked")
    assert find_photo_names(tmp_path) == ["a.jpg", "b.jpg"]
    assert len(caplog.messages) == 2
    assert "locked: Permission denied" in caplog.text
    assert "thumbs is skipped" in caplog.text


def test_unreadable_photo_subdirectory_is_an_error_but_system_directory_is_not(tmp_path, deny_listing):
    create_images(tmp_path, "day1/a.jpg", "day2/a.jpg", "lost+found/a.jpg")
    deny_listing(tmp_path / "lost+found")
    assert find_photo_names(tmp_path) == ["day1/a.jpg", "day2/a.jpg"]
    deny_listing(tmp_path / "day2")
    with pytest.raises(GeolocError, match=r"cannot read .*day2: Permission denied"):
        find_photos([tmp_path])


def test_linked_subdirectories_are_followed_without_cycles(tmp_path):
    create_images(tmp_path, "flight/day1/a.jpg", "disk/b.jpg")
    for link, target in [("flight/day2", "disk"), ("disk/back", "flight"), ("flight/up", ".")]:
        (tmp_path / link).symlink_to(tmp_path / target)
    assert find_photo_names(tmp_path / "flight") == ["day1/a.jpg", "day2/b.jpg"]


@pytest.mark.parametrize("unreadable", ["sheets/east", "tiles/18/136898"])
def test_unreadable_map_subdirectory_is_an_error(tmp_path, deny_listing, unreadable):
    create_sheet(tmp_path / "sheets/west/a.tif")
    create_sheet(tmp_path / "sheets/east/a.tif")
    create_images(tmp_path, "tiles/18/136897/92000.png", "tiles/18/136898/92000.png")
    deny_listing(tmp_path / unreadable)
    with pytest.raises(GeolocError, match=f"cannot read .*{Path(unreadable).name}: Permission denied"):
        open_map([tmp_path / Path(unreadable).parts[0]], tile_scheme="xyz")


def test_broken_link_to_sheet_is_an_error(tmp_path):
    create_sheet(tmp_path / "a.tif")
    (tmp_path / "b.tif").symlink_to("unmounted/b.tif")
    with pytest.raises(GeolocError, match=r"b\.tif does not exist"):
        open_map([tmp_path])


def test_cover_image_beside_sheets_is_named_in_error(tmp_path):
    create_sheet(tmp_path / "west/a.tif")
    create_images(tmp_path, "cover.jpg")
    with pytest.raises(GeolocError, match=r"cover\.jpg has no georeference"):
        open_map([tmp_path])


@pytest.mark.parametrize("name", ["b.zip", "b.pdf", "b.kml"])
def test_map_of_other_kind_beside_sheets_is_named_in_warning(tmp_path, caplog, name):
    create_sheet(tmp_path / "a.tif")
    (tmp_path / name).touch()
    assert len(open_map([tmp_path]).sources) == 1
    assert f"{name} is skipped" in caplog.text


def test_sheet_beside_tiles_is_named_in_warning(tmp_path, caplog):
    create_images(tmp_path, "18/136897/92000.png")
    create_sheet(tmp_path / "sheets/a.tif")
    assert len(open_map([tmp_path], tile_scheme="xyz").sources) == 1
    assert "a.tif is skipped" in caplog.text
