"""File system operations that lose nothing: atomic writes, output locks and complete directory listings."""

import os
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from geoloc.errors import GeolocError, get_root_cause

SYSTEM_DIRECTORIES = {"lost+found", "System Volume Information", "$RECYCLE.BIN"}
"""Created by operating systems at the root of a volume, and usually unreadable."""


class WriteError(GeolocError):
    """The operating system failed to write a file."""


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` raised inside the block into a `WriteError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise WriteError(
            f"cannot write {path}: {error.strerror or get_root_cause(error)}; free space or choose another path"
        ) from error
    except UnicodeEncodeError as error:  # GDAL accepts only UTF-8 paths.
        raise GeolocError(f"cannot write {str(path)!a}: its path is not UTF-8; rename the directory") from error


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary file that atomically replaces `path` if the block succeeds."""
    with replace_atomically(path) as temporary, temporary.open("wb") as file:
        yield file


def prepare_output_path(path: Path) -> None:
    """Create the parent directory of `path`, and raise if `path` is not writable. An existing file is unchanged."""
    with report_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_file():
            raise GeolocError(f"cannot write {path}: it is a directory or a device; choose another name")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise GeolocError(f"cannot write {path}: it is read-only; choose another path")


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds, and is deleted if it fails.

    If `path` is a symbolic link, its target is replaced.
    """
    prepare_output_path(path)
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".geoloc-{secrets.token_hex(6)}.part")
    with report_write_errors(path):
        try:
            yield temporary
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with `content`, so that a reader sees either the old file or the complete new one."""
    with open_atomically(path) as file:
        file.write(content)


@contextmanager
def lock_output(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on the output `path` during the block, or raise at once if another run holds it.

    The lock is a hidden file beside `path`, whose parent directory must exist. The operating system releases the lock
    of a killed process.
    """
    target = Path(os.path.realpath(path))
    lock_path = target.with_name(f".geoloc-{zlib.crc32(os.fsencode(target.name.casefold())):08x}.lock")
    with report_write_errors(path):
        try:
            lock = FileLock(lock_path, timeout=0, thread_local=False).acquire()
        except Timeout as error:
            raise GeolocError(f"another run is writing {path}; wait for it, or choose another name") from error
    with lock:
        try:
            yield
        finally:
            # Unlinking before the release is race-free, because filelock rejects a lock on an unlinked inode.
            with suppress(OSError):
                lock_path.unlink()


def list_directory(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the sorted subdirectories and files of `directory`, or raise if it is unreadable.

    Hidden entries and system directories are omitted. Symbolic links are followed, unless they lead to an ancestor of
    `directory`. A broken link counts as a file, so that its reader reports it.
    """
    try:
        with os.scandir(directory) as scan:
            entries = sorted(
                (entry.name, entry.is_dir())
                for entry in scan
                if not entry.name.startswith(".") and entry.name not in SYSTEM_DIRECTORIES
            )
    except OSError as error:
        raise GeolocError(f"cannot read {directory}: {error.strerror}; change its permissions, or move it") from error
    subdirectories = [directory / name for name, is_directory in entries if is_directory]
    files = [directory / name for name, is_directory in entries if not is_directory]
    return [path for path in subdirectories if not _is_link_to_ancestor(path)], files


def list_files(directory: Path) -> list[Path]:
    """Return the sorted files in `directory` and below it, by the rules of `list_directory`."""
    subdirectories, files = list_directory(directory)
    return sorted(files + [file for subdirectory in subdirectories for file in list_files(subdirectory)])


def _is_link_to_ancestor(path: Path) -> bool:
    return path.is_symlink() and any(parent.resolve().is_relative_to(path.resolve()) for parent in path.parents)
