"""The manifest of an index. docs/index-format.md describes the files."""

import hashlib
import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from geoloc.errors import GeolocError
from geoloc.files import write_atomically
from geoloc.geometry.geodesy import LocalPlane
from geoloc.geometry.grid import Grid
from geoloc.index.checksums import DamagedIndexError, MappedFile

FORMAT = "geoloc-index"
FORMAT_VERSION = 2
MANIFEST = "manifest.json"
ENCODER = "encoder.safetensors"
MANIFEST_DIGEST = "manifest.sha256"
"""An optional file in the data directory. It is not a key, because earlier releases refuse unknown manifest keys."""
BASEMAP_ACCURACY_M = 15.0
"""At 95 %. The satellite scenes in most web maps are specified to 8.5 m at 90 %, and coarser ones to 15 m."""


@dataclass(frozen=True)
class Manifest:
    """The content of `manifest.json`. The field names are stored keys."""

    grid: Grid
    """The grid of the finest level. Each further level doubles the pixel size."""
    tiles: list[int]
    """The number of valid cells in each level."""
    map_accuracy_m: float
    """The radius that holds 95 % of the map's own errors, its datum's included."""
    map_accuracy_stated: bool
    terrain_grids: list[Grid]
    """The grid of each terrain patch."""
    terrain_unit_stated: bool
    encoder_sha256: str
    sources: list[str]
    data_folder: str
    """The subdirectory that holds every other file."""
    file_bytes: dict[str, int]
    """The size of every other file, by relative path, for detecting an incomplete copy."""
    format_version: int = FORMAT_VERSION

    @property
    def grids(self) -> list[Grid]:
        return [self.grid.at_resolution(self.grid.resolution_m * 2**level) for level in range(len(self.tiles))]

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `manifest.json`."""
        return {"format": FORMAT, "crs": self.grid.plane.crs, **asdict(self)}

    def verify_files(self, directory: Path) -> None:
        """Read every file of the index in `directory`, and raise if one is damaged."""
        for name in self.file_bytes:
            MappedFile(directory / name).verify()

    def write(self, directory: Path) -> None:
        """Write `manifest.json` into `directory`."""
        write_atomically(directory / MANIFEST, json.dumps(self.to_dict(), indent=1).encode())

    @classmethod
    def read(cls, directory: Path) -> Manifest:
        """Read the manifest in `directory`, and verify its digest, the encoder's digest and every file's size."""
        if not (directory / MANIFEST).is_file():
            raise GeolocError(f"{directory} is not an index; make one with `geoloc index build MAP --out {directory}`")
        try:
            content = json.loads((directory / MANIFEST).read_bytes())
            if (version := content["format_version"]) > FORMAT_VERSION:
                raise GeolocError(
                    f"{directory} has index format {version}, newer than this geoloc reads; upgrade geoloc"
                )
            digest = compute_manifest_digest(content)
            del content["format"], content["crs"]
            content["grid"] = _parse_grid(content["grid"])
            if version == 1:
                manifest = _convert_format_1(**content)
            else:
                manifest = cls(**content | {"terrain_grids": list(map(_parse_grid, content["terrain_grids"]))})
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise GeolocError(
                f"{directory / MANIFEST} is damaged ({error!r}); copy or build the index again"
            ) from error
        for name, size in manifest.file_bytes.items():
            if not (directory / name).is_file() or (directory / name).stat().st_size != size:
                raise GeolocError(f"{directory / name} is missing or truncated; copy or build the index again")
        data_directory = directory / manifest.data_folder
        digest_name = (Path(manifest.data_folder) / MANIFEST_DIGEST).as_posix()
        if not (data_directory / ENCODER).is_file():
            raise DamagedIndexError(directory / MANIFEST)
        if hashlib.sha256((data_directory / ENCODER).read_bytes()).hexdigest() != manifest.encoder_sha256:
            raise DamagedIndexError(data_directory / ENCODER)
        if digest_name in manifest.file_bytes and (directory / digest_name).read_bytes() != digest:
            raise DamagedIndexError(directory / MANIFEST)
        return manifest


def compute_manifest_digest(content: dict[str, Any]) -> bytes:
    """Return the hexadecimal SHA-256 of `content` without `file_bytes`, which is checked against the files."""
    canonical = json.dumps(content | {"file_bytes": None}, sort_keys=True)
    return hashlib.sha256(canonical.encode()).hexdigest().encode()


def estimate_map_accuracy_m(resolution_m: float) -> float:
    """Return the accuracy to assume for a map with pixel size `resolution_m` that states none."""
    # It may be a satellite basemap, and a coarse map is seldom georeferenced to under 5 pixels.
    return max(BASEMAP_ACCURACY_M, 5 * resolution_m)


def get_level_directory(data_directory: Path, level: int) -> Path:
    return data_directory / f"level{level}"


def _parse_grid(content: dict[str, Any]) -> Grid:
    return Grid(LocalPlane(**content.pop("plane")), **content)


def _convert_format_1(
    grid: Grid, map_accuracy_m: float, terrain_resolution_m: float | None, **unchanged_fields: Any
) -> Manifest:
    """Convert the keys of a format 1 manifest."""
    # Format 1 does not record whether the accuracy was stated, so its default value counts as unstated.
    is_stated = not math.isclose(map_accuracy_m, max(3.5, 5 * grid.resolution_m))
    return Manifest(
        grid=grid,
        map_accuracy_m=map_accuracy_m if is_stated else estimate_map_accuracy_m(grid.resolution_m),
        map_accuracy_stated=is_stated,
        terrain_grids=[grid.at_resolution(terrain_resolution_m)] if terrain_resolution_m else [],
        terrain_unit_stated=False,
        data_folder="",
        **unchanged_fields,
    )
