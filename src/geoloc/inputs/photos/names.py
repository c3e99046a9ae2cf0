"""Unique names for photos. A memory card has a `DJI_0001.JPG` in each of its directories."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from geoloc.inputs.photos.discovery import PHOTO_SUFFIXES
from geoloc.inputs.table import get_base_name

MAX_DEPTH = 32  # Path components that are compared, counting from the file name.


def name_photos(paths: Sequence[Path]) -> dict[str, Path]:
    """Return `paths` by name: the shortest trailing subpath that is unique, ignoring case."""
    # Symlinks are not resolved. A drive letter is a component, since it may be all that separates two memory cards.
    photos = {Path(os.path.abspath(path)).as_posix().lstrip("/"): path for path in paths}  # noqa: PTH100
    counts = Counter(subpath for full_path in photos for subpath in _list_subpaths(_normalise_path(full_path)))
    paths_by_name: dict[str, Path] = {}
    for full_path, path in photos.items():
        collision_counts = [counts[subpath] for subpath in _list_subpaths(_normalise_path(full_path))]
        paths_by_name["/".join(full_path.split("/")[-1 - collision_counts.index(min(collision_counts)) :])] = path
    return paths_by_name if len(paths_by_name) == len(photos) else photos


def make_name_key(name: str) -> str:
    """Return a key for `name` that ignores directories, case, a photo extension and Unicode normalisation."""
    return _strip_extension(_normalise_path(get_base_name(name)))


def assign_names(row_names: Sequence[str], photos: Sequence[str]) -> tuple[dict[str, list[int]], list[str]]:
    """Return the indices of the best matches in `row_names` for each of `photos`, and the ambiguous names.

    More matching directories rank higher, and then an exact base name ranks above another case or extension. A name is
    ambiguous if it matches photos in several directories.
    """
    photos_by_subpath: dict[str, list[str]] = defaultdict(list)
    for photo in photos:
        for subpath in _list_subpaths(_strip_extension(_normalise_path(photo))):
            photos_by_subpath[subpath].append(photo)
    directory_counts = {
        subpath: len({_normalise_path(photo).rpartition("/")[0] for photo in matches})
        for subpath, matches in photos_by_subpath.items()
    }
    indices_by_score: dict[str, dict[tuple[int, bool], list[int]]] = {photo: defaultdict(list) for photo in photos}
    ambiguous_names = []
    for index, name in enumerate(row_names):
        shared_subpaths = [
            subpath
            for subpath in _list_subpaths(_strip_extension(_normalise_path(name)))
            if subpath in photos_by_subpath
        ]
        if shared_subpaths and directory_counts[shared_subpaths[-1]] > 1:
            ambiguous_names.append(name)
        elif shared_subpaths:
            for photo in photos_by_subpath[shared_subpaths[-1]]:
                indices_by_score[photo][len(shared_subpaths), get_base_name(photo) == get_base_name(name)].append(index)
    return {
        photo: scored_indices[max(scored_indices)] if scored_indices else []
        for photo, scored_indices in indices_by_score.items()
    }, ambiguous_names


def _normalise_path(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/")


def _strip_extension(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix in PHOTO_SUFFIXES else name


def _list_subpaths(name: str) -> list[str]:
    """Return the trailing subpaths of `name`: `c`, `b/c` and `a/b/c` for `a/b/c`."""
    parts = name.split("/")[-MAX_DEPTH:]
    return ["/".join(parts[-depth:]) for depth in range(1, len(parts) + 1)]
