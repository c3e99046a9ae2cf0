"""Checks, before any work, that a command's outputs will not destroy a file."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geoloc.errors import GeolocError
from geoloc.files import lock_output, prepare_output_path, report_write_errors

SIGNATURE_BYTES = 16384
"""The number of leading bytes that suffices to identify a file's writer."""


@dataclass(frozen=True)
class Output:
    """A file that a command may write."""

    path: Path
    kind: str
    """Its name in error messages, such as `report`."""
    is_replaceable: Callable[[Path], bool]
    """Returns whether the existing file is an earlier output of this kind."""
    lock_path: Path | None = None
    """The path to lock in place of `path`, so that all files in a directory can share one lock."""


@contextmanager
def reserve_outputs(
    outputs: Sequence[Output], input_paths: Iterable[Path | None] = (), overwrite: bool = False
) -> Iterator[None]:
    """Hold the locks of `outputs` during the block.

    Raise if an output is one of `input_paths`, is locked by another run, or fails `check_outputs`.
    """
    _check_collisions(outputs, input_paths)
    paths = {output.lock_path or output.path for output in outputs}
    lock_paths = {_get_file_id(path): path for path in paths}.values()
    with ExitStack() as locks:
        # Existing files are locked before they are inspected, and no directory is created for a run that is refused.
        deferred_paths = [path for path in lock_paths if not path.parent.is_dir()]
        for path in set(lock_paths).difference(deferred_paths):
            locks.enter_context(lock_output(path))
        check_outputs(outputs, overwrite=overwrite)
        for path in deferred_paths:
            locks.enter_context(lock_output(path))
        yield


def check_outputs(outputs: Sequence[Output], overwrite: bool = False) -> None:
    """Raise if an output would replace a file that is not an earlier output of its kind, unless `overwrite` is set.

    Then create the outputs' directories.
    """
    for output in outputs:
        path = output.path
        with report_write_errors(path):
            if not overwrite and path.is_file() and path.stat().st_size and not output.is_replaceable(path):
                raise GeolocError(
                    f"{path} exists, and is not an earlier {output.kind} from geoloc; "
                    "choose another name, or pass --overwrite to replace it"
                )
    for output in sorted(outputs, key=lambda output: -len(output.path.parts)):  # One may name another's directory.
        prepare_output_path(output.path)


def _check_collisions(outputs: Sequence[Output], input_paths: Iterable[Path | None]) -> None:
    """Raise if an output is the same file as one of `input_paths`, or as another output."""
    inputs_by_id = {_get_file_id(path): path for path in input_paths if path}
    output_ids: set[object] = set()
    for output in outputs:
        path, file_id = output.path, _get_file_id(output.path)
        if file_id in inputs_by_id:
            alias = "" if inputs_by_id[file_id] == path else f" ({inputs_by_id[file_id]})"
            raise GeolocError(f"{path} is an input{alias}, which is never replaced; choose another name")
        if file_id in output_ids:
            raise GeolocError(f"{path} is named for two outputs; choose another name for one")
        output_ids.add(file_id)


def make_signature_predicate(pattern: str, byte_count: int = SIGNATURE_BYTES) -> Callable[[Path], bool]:
    """Return a predicate that searches a file's first `byte_count` bytes for the regular expression `pattern`."""

    def has_signature(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(re.search(pattern.encode(), file.read(byte_count), re.DOTALL))

    return has_signature


def make_software_predicate(software: str) -> Callable[[Path], bool]:
    """Return a predicate that is true for a TIFF whose `TIFFTAG_SOFTWARE` is `software`."""
    return make_tiff_predicate(lambda dataset: dataset.tags().get("TIFFTAG_SOFTWARE") == software)


def make_tiff_predicate(predicate: Callable[[Any], bool]) -> Callable[[Path], bool]:
    """Return a predicate on paths that applies `predicate` to the rasterio dataset, and is false for any non-TIFF."""

    def is_own_tiff(path: Path) -> bool:
        from geoloc.inputs.maps.rasters import open_raster  # Loading GDAL is slow.

        if not make_signature_predicate(r"\A(II[*+]\0|MM\0[*+])")(path):
            return False
        with suppress(GeolocError), open_raster(path) as dataset:
            return predicate(dataset)
        return False

    return is_own_tiff


def _get_file_id(path: Path) -> object:
    """Return a key that is equal for all names of a file: symbolic links, hard links and case variants."""
    try:
        file_status = path.stat()
    except OSError:
        return os.path.realpath(path).casefold()
    return file_status.st_dev, file_status.st_ino
