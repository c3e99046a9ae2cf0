"""Discovery of the photos in the paths that the user gave."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from geoloc.errors import GeolocError
from geoloc.files import list_directory

PHOTO_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp"})
VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".m4v", ".lrf", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg"})
MIN_FLIGHT_PHOTOS = 2
"""A directory with this many photos is a flight, and its subdirectories usually hold thumbnails or copies."""

logger = logging.getLogger(__name__)


def find_photos(paths: Sequence[Path], skip: Callable[[Path], bool] = lambda path: False) -> list[Path]:
    """Return the photos in `paths`: each named file, and each directory's photos in natural order.

    Photos in a directory for which `skip` is true are omitted. A missing photo among existing ones is returned, so that
    it gets an error row. Any other missing path raises `GeolocError`.
    """
    photos: list[Path] = []
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112  (`Path` raises where it may not look)
            photos += _list_photos(path, skip)
        elif _is_accessible(path) or (path.suffix.lower() in PHOTO_SUFFIXES and _is_accessible(path.parent)):
            photos.append(path)
        else:
            raise _make_missing_path_error(path)
    if photos and not any(_is_accessible(path) and path.suffix.lower() not in VIDEO_SUFFIXES for path in photos):
        raise make_not_a_photo_error(photos[0]) if _is_accessible(photos[0]) else _make_missing_path_error(photos[0])
    return list(dict.fromkeys(photos))


def make_not_a_photo_error(path: Path) -> GeolocError:
    """Return the error for a file at `path` that is not in a supported photo format."""
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return GeolocError(f"{path} is a video; use `geoloc track` for it")
    return GeolocError(f"{path} is not a JPEG, PNG, TIFF, WebP or BMP photo; export it as one of these")


def _is_accessible(path: Path) -> bool:
    return os.access(path, os.F_OK)


def _make_missing_path_error(path: Path) -> GeolocError:
    return GeolocError(f"{path} cannot be read: there is no such file or directory")


def _list_photos(directory: Path, skip: Callable[[Path], bool]) -> list[Path]:
    """Return the photos in `directory`, or raise if it has none."""
    if photos := list(_iterate_files(directory, PHOTO_SUFFIXES, skip)):
        return photos
    if video := next(_iterate_files(directory, VIDEO_SUFFIXES, skip), None):
        raise GeolocError(f"{directory} holds no photos; for a video, name the file: `geoloc track {video}`")
    raise GeolocError(f"{directory} holds no photos; geoloc reads {', '.join(sorted(PHOTO_SUFFIXES))}")


def _iterate_files(directory: Path, suffixes: frozenset[str], skip: Callable[[Path], bool]) -> Iterator[Path]:
    """Yield the files with `suffixes` in natural order. Warn of each subdirectory of a flight that has some."""
    subdirectories, files = (sorted(paths, key=_compute_natural_key) for paths in list_directory(directory))
    files = [path for path in files if path.suffix.lower() in suffixes and not skip(path)]
    yield from files
    for subdirectory in subdirectories:
        nested_files = _iterate_files(subdirectory, suffixes, skip)
        if len(files) < MIN_FLIGHT_PHOTOS:
            yield from nested_files
            continue
        try:
            if next(nested_files, None):
                logger.warning("%s is skipped, because its parent has photos; name it to include it", subdirectory)
        except GeolocError as error:
            logger.warning(error)


def _compute_natural_key(path: Path) -> tuple[list[Any], str]:
    """Return a sort key that ignores case and compares runs of digits as numbers."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name.casefold())], path.name
