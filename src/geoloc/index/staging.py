"""Staging of a build inside the index directory, so that an existing index is replaced only by a complete one.

The directory itself is never renamed or removed, because it may be the working directory, a mount point or a link, and
may hold a user's files. The new files go into their own subdirectory, and replacing the manifest switches to them.
"""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from geoloc.errors import GeolocError
from geoloc.files import SYSTEM_DIRECTORIES, WriteError, write_atomically
from geoloc.index.checksums import write_checksums
from geoloc.index.manifest import FORMAT, MANIFEST, MANIFEST_DIGEST, Manifest, compute_manifest_digest

WORK_DIRECTORY = ".building"
RESUME_ADVICE = "An earlier index is unchanged, and the same command resumes the build"
SYSTEM_FILES = {".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep", ".Trashes", ".Spotlight-V100", ".fseventsd"}
"""Files that operating systems and tools leave in an otherwise empty directory."""
_DATA_DIRECTORY = re.compile(r"build-(\d+)")
_INDEX_FILE = re.compile(
    r"encoder\.safetensors|terrain\d*\.npy|manifest\.sha256|(level\d+/)?crc32\.json|"
    r"level\d+/((embeddings|valid|imagery|pages)\.npy|imagery\.bin|tiles\.faiss|whitening\.safetensors)"
)


@dataclass(frozen=True)
class Stage:
    """The working directories of one build in the index directory `out`."""

    out: Path
    data_folder: str
    """The name that `staging_directory` gets in `out` when it is published."""

    @property
    def staging_directory(self) -> Path:
        return self.out / WORK_DIRECTORY / "index"

    @property
    def archive_directory(self) -> Path:
        return self.out / WORK_DIRECTORY / "unpacked"

    @contextmanager
    def open_block_cache(self, cache_key: str) -> Iterator[Path]:
        """Yield a directory for finished blocks, which a later build with the same `cache_key` resumes from."""
        directory = self.out / WORK_DIRECTORY / f"blocks-{cache_key}"
        for stale in set(directory.parent.glob("blocks-*")) - {directory}:
            shutil.rmtree(stale)
        directory.mkdir(exist_ok=True)
        try:
            yield directory
        except WriteError:
            raise
        except GeolocError:  # The map is invalid, and a corrected one has another cache key.
            shutil.rmtree(directory, ignore_errors=True)
            raise

    def publish(self, manifest: Manifest) -> Manifest:
        """Replace the index in `out` with the staged files, and return `manifest` with their sizes filled in."""
        write_atomically(self.staging_directory / MANIFEST_DIGEST, compute_manifest_digest(manifest.to_dict()))
        for directory in (self.staging_directory, *self.staging_directory.glob("*/")):
            write_checksums(directory)
        file_bytes = {
            (self.data_folder / path.relative_to(self.staging_directory)).as_posix(): path.stat().st_size
            for path in sorted(self.staging_directory.rglob("*.*"))
        }
        manifest = replace(manifest, file_bytes=file_bytes)
        manifest.write(self.staging_directory.parent)
        self.staging_directory.rename(self.out / self.data_folder)
        self.staging_directory.with_name(MANIFEST).replace(self.out / MANIFEST)
        obsolete = [path for path in self.out.iterdir() if _DATA_DIRECTORY.fullmatch(path.name)]
        if (self.out / "level0/tiles.faiss").exists():  # Format 1 had no subdirectory.
            obsolete.append(self.out)
        for directory in set(obsolete) - {self.out / self.data_folder}:
            _remove_index_files(directory)
        for directory in (self.out / WORK_DIRECTORY).glob("blocks-*"):
            shutil.rmtree(directory)
        return manifest


@contextmanager
def stage_index(out: Path) -> Iterator[Stage]:
    """Lock the index directory `out`, and yield a `Stage` in it. Only cached blocks remain after a failure."""
    out = out.absolute()
    work_directory, is_new = out / WORK_DIRECTORY, not out.exists()
    try:
        _require_replaceable(out)
        work_directory.mkdir(parents=True, exist_ok=True)
        with FileLock(work_directory / "lock", timeout=0):
            build_numbers = [int(match[1]) for path in out.iterdir() if (match := _DATA_DIRECTORY.fullmatch(path.name))]
            stage = Stage(out, f"build-{max(build_numbers, default=0) + 1}")
            try:
                for directory in (stage.staging_directory, stage.archive_directory):
                    shutil.rmtree(directory, ignore_errors=True)
                    directory.mkdir()
                yield stage
            finally:
                for directory in (stage.staging_directory, stage.archive_directory):
                    shutil.rmtree(directory, ignore_errors=True)
                with suppress(OSError):  # Unlinking before the release is race-free; see `lock_output`.
                    (work_directory / "lock").unlink()
    except WriteError as error:
        raise WriteError(f"{error}. {RESUME_ADVICE}") from error
    except Timeout as error:
        raise GeolocError(f"another build is writing {out}; wait for it, or name another --out") from error
    except OSError as error:
        if error.filename and not (out.is_relative_to(error.filename) or Path(error.filename).is_relative_to(out)):
            raise GeolocError(f"{error.filename} cannot be read: {error.strerror}") from error
        raise WriteError(f"cannot write {error.filename or out}: {error.strerror or error}. {RESUME_ADVICE}") from error
    finally:
        with suppress(OSError):  # These fail if there are blocks to resume from, or another build is running.
            work_directory.rmdir()
            if is_new:
                out.rmdir()


def _require_replaceable(out: Path) -> None:
    """Raise unless `out` is absent, empty, an index or an interrupted build."""
    if (out / MANIFEST).is_file():
        is_replaceable = FORMAT.encode() in (out / MANIFEST).read_bytes()
    elif out.is_dir():
        is_replaceable = (out / WORK_DIRECTORY).is_dir() or {
            path.name for path in out.iterdir()
        } <= SYSTEM_FILES | SYSTEM_DIRECTORIES
    else:
        is_replaceable = not out.exists()
    if not is_replaceable:
        raise GeolocError(f"{out} exists and is not an index, so it is not replaced; name a new or empty directory")


def _remove_index_files(directory: Path) -> None:
    """Delete the files of an index from `directory`, and any directory that this leaves empty."""
    # Windows cannot delete a file that a running program has mapped, so the next build tries again.
    levels = [path for path in directory.glob("level*/") if re.fullmatch(r"level\d+", path.name)]
    for path in [path for parent in (directory, *levels) for path in parent.glob("*.*")]:
        if _INDEX_FILE.fullmatch(path.relative_to(directory).as_posix()):
            with suppress(OSError):
                path.unlink()
    for candidate in (*levels, directory):
        with suppress(OSError):
            candidate.rmdir()
