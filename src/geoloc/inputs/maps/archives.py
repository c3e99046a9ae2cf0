"""Extraction of zips and KMZs. If a sheet were read in place, each window would decompress it from its start."""

import atexit
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path

from geoloc.errors import GeolocError

MAX_MEMBERS = 1_000_000


def create_scratch_directory(path: Path, scratch: Path | None) -> Path:
    """Create and return a directory in `scratch` that is named after `path`.

    If `scratch` is `None`, the directory is temporary, and is deleted when the program exits.
    """
    parent = Path(tempfile.mkdtemp(prefix="geoloc-", dir=scratch))
    if scratch is None:
        atexit.register(shutil.rmtree, parent, ignore_errors=True)
    (parent / path.name).mkdir()
    return parent / path.name


def extract_archive(path: Path, scratch: Path | None) -> Path:
    """Extract the archive at `path` into `scratch`, and return the directory that holds its content."""
    directory = create_scratch_directory(path, scratch)
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            total_bytes, free_bytes = sum(member.file_size for member in members), shutil.disk_usage(directory).free
            if total_bytes > free_bytes or len(members) > MAX_MEMBERS:
                raise GeolocError(
                    f"{path} unpacks to {total_bytes / 1e9:,.1f} GB in {len(members):,} files, and the limits are "
                    f"{free_bytes / 1e9:,.1f} GB and {MAX_MEMBERS:,} files; free space, or unpack it on another disk"
                )
            archive.extractall(directory)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise GeolocError(f"{path} is truncated, damaged or not a zip; fetch it again ({error})") from error
    except RuntimeError as error:  # A password, or a compression that Python lacks.
        raise GeolocError(f"{path} cannot be unpacked here ({error}); unpack it, and name the directory") from error
    shutil.rmtree(directory / "__MACOSX", ignore_errors=True)
    while len(entries := list(directory.iterdir())) == 1 and entries[0].is_dir() and not _is_zoom_level(entries[0]):
        directory = entries[0]
    return directory


def _is_zoom_level(directory: Path) -> bool:
    return directory.name.isdecimal() and len(directory.name) <= 2
