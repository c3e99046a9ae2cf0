import errno

import pytest

from geoloc.errors import GeolocError
from geoloc.files import lock_output, replace_atomically, write_atomically


def test_write_atomically_replaces_link_target_and_leaves_no_temporary_file(tmp_path):
    (tmp_path / "target").write_bytes(b"old")
    (tmp_path / "link").symlink_to("target")
    write_atomically(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink()
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"link": b"new", "target": b"new"}


def test_replace_atomically_keeps_old_file_and_names_it_when_disk_is_full(tmp_path):
    path = tmp_path / "result.csv"
    path.write_bytes(b"old")
    with pytest.raises(GeolocError, match=r"cannot write .*result\.csv: No space"), replace_atomically(path) as new:
        new.write_bytes(b"ne")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_lock_output_refuses_second_holder_until_released(tmp_path):
    (tmp_path / "alias").symlink_to("a.csv")
    with lock_output(tmp_path / "a.csv"), lock_output(tmp_path / "b.csv"):
        for name in ("a.csv", "alias"):
            with pytest.raises(GeolocError, match=f"another run is writing .*{name}"), lock_output(tmp_path / name):
                pass
    with lock_output(tmp_path / "a.csv"):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["alias"]
