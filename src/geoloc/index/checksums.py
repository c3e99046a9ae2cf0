"""Detection of damaged index files. Large files are verified chunk by chunk on first use, so opening stays fast."""

import json
import zlib
from io import BytesIO
from pathlib import Path
from types import EllipsisType

import numpy as np

from geoloc.arrays import Array
from geoloc.errors import GeolocError
from geoloc.files import write_atomically

CHECKSUMS = "crc32.json"
"""Maps each file name in its directory to the CRC-32 of each chunk of that file. It is optional."""
CHUNK_BYTES = 1 << 18
HEADER_BYTES = 1 << 20
"""The prefix that is verified on opening. It covers every header, including the centroids of a FAISS index."""


class DamagedIndexError(GeolocError):
    """A file of an index does not have the content that was written. The only argument is its path."""

    def __str__(self) -> str:
        return f"{self.args[0]} is damaged; copy or build the index again"


def write_checksums(directory: Path) -> None:
    """Write the checksums of every file that is directly in `directory`."""
    checksums: dict[str, list[int]] = {CHECKSUMS: []}
    for path in sorted(directory.glob("*.*")):
        with path.open("rb") as file:
            checksums[path.name] = [zlib.crc32(chunk) for chunk in iter(lambda: file.read(CHUNK_BYTES), b"")]
    write_atomically(directory / CHECKSUMS, json.dumps(checksums).encode())


def read_checksums(path: Path) -> list[int]:
    """Return the checksum of each chunk of `path`, or an empty list if its directory has no checksums."""
    checksums_path = path.with_name(CHECKSUMS)
    try:
        return json.loads(checksums_path.read_bytes())[path.name] if checksums_path.exists() else []
    except (ValueError, KeyError) as error:
        raise DamagedIndexError(checksums_path) from error


class MappedFile:
    """A memory-mapped file whose chunks are each verified at most once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.data = np.asarray(np.memmap(path, mode="r"))
        self.unverified = dict(enumerate(read_checksums(path)))
        """The expected checksum of each chunk that has not been verified, by chunk index."""
        self.verify(self.data[:HEADER_BYTES])

    def verify(self, view: Array | None = None) -> Array:
        """Return `view`, a contiguous view of `data` (by default all of it), or raise `DamagedIndexError`."""
        view = self.data if view is None else view
        if self.unverified:
            start = view.ctypes.data - self.data.ctypes.data
            for index in range(start // CHUNK_BYTES, -(-(start + view.nbytes) // CHUNK_BYTES)):
                chunk, expected = self.data[index * CHUNK_BYTES :][:CHUNK_BYTES], self.unverified.get(index)
                if expected is not None and zlib.crc32(chunk.data) != expected:
                    raise DamagedIndexError(self.path)
                self.unverified.pop(index, None)
        return view


def save_array(path: Path, array: Array) -> None:
    """Write `array` as a `.npy` file."""
    # Through a buffer, because NumPy's own writes do not report the cause of a failure.
    np.save(buffer := BytesIO(), array)
    write_atomically(path, buffer.getvalue())


class MappedArray(MappedFile):
    """A memory-mapped `.npy` file. Indexing returns a verified row, or the whole array for `...`."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        layout = np.load(path, mmap_mode="r")
        self.array = np.ndarray(layout.shape, layout.dtype, self.data, layout.offset, layout.strides)

    def __getitem__(self, index: int | EllipsisType) -> Array:
        return self.verify(self.array[index])
