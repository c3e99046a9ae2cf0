"""Verification of the training data against its manifest."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from geoloc.errors import GeolocError
from geoloc.files import list_files
from geoloc.training.data.folder import IMAGE_SUFFIXES
from geoloc.training.settings import ManifestEntry


def verify_manifest(root: Path, entries: Iterable[ManifestEntry]) -> None:
    """Raise a `GeolocError` that lists each of `entries` that is missing from `root` or differs."""
    problems = []
    for entry in entries:
        if not (path := root / entry.path).exists():
            problems.append(f"{entry.path} is missing (it comes from {entry.origin})")
        elif (sha256 := compute_source_checksum(path)) != entry.sha256:
            problems.append(f"{entry.path} has the checksum {sha256}, not {entry.sha256}")
    if problems:
        raise GeolocError(
            f"{root} differs from data.manifest: {'; '.join(problems)}. "
            "Restore those files, or add data.manifest=null to train on them unverified"
        )


def compute_source_checksum(path: Path) -> str:
    """Return the SHA-256 of the file `path`, or of the `sha256sum` listing of the images in the directory `path`.

    The listing has relative POSIX paths, in code point order.
    """
    if not path.is_dir():
        try:
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise GeolocError(f"cannot read {path}: {error.strerror}; restore it or change its permissions") from error
    names = [file.relative_to(path).as_posix() for file in list_files(path) if file.suffix.lower() in IMAGE_SUFFIXES]
    listing = "".join(f"{compute_source_checksum(path / name)}  {name}\n" for name in sorted(names))
    return hashlib.sha256(listing.encode(errors="surrogateescape")).hexdigest()
