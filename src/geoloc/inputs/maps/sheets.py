"""Discovery of georeferenced rasters in files, directories, archives, KML and PDF."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from geoloc.errors import GeolocError
from geoloc.files import list_files
from geoloc.inputs.maps.archives import create_scratch_directory, extract_archive
from geoloc.inputs.maps.georeference import Georeference, NoGeoreferenceError, read_georeference
from geoloc.inputs.maps.overlays import read_overlays
from geoloc.inputs.maps.rasters import UNSUPPORTED_FORMATS, check_raster, open_raster

ARCHIVES = {".zip", ".kmz"}
MAX_NESTING = 3
"""The maximum depth of nested archives. An order may be a zip of zips of KMZs."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SheetFinder:
    """Finds the map sheets or terrain sheets in a path."""

    suffixes: set[str]
    """The suffixes of the rasters to read from a directory."""
    crs: str | None
    """The CRS of files that state none."""
    scratch: Path | None
    """The directory into which archives are extracted."""
    is_suitable: Callable[[Path], bool]
    """Returns whether a raster is of the expected kind, for archives with both imagery and terrain."""

    def unpack_zip(self, path: Path) -> Path:
        """Return the extracted directory if `path` is a zip, or else `path`."""
        return extract_archive(path, self.scratch) if path.suffix.lower() == ".zip" and path.is_file() else path

    def find(self, path: Path, nesting: int = 0) -> dict[Path, Georeference]:
        """Return the georeference of each raster in `path`. `nesting` is the number of enclosing archives."""
        suffix = path.suffix.lower()
        if path.is_dir():
            return self._find_in_directory(path, nesting)
        if suffix in ARCHIVES and path.is_file():
            if nesting == MAX_NESTING:
                raise GeolocError(f"{path} lies inside {MAX_NESTING} archives; unpack it, and name the directory")
            directory = extract_archive(path, self.scratch)
            if suffix == ".zip":
                return self._find_in_directory(directory, nesting + 1)
            return _require_overlays(path, [file for file in list_files(directory) if file.suffix.lower() == ".kml"])
        if suffix == ".kml" and path.is_file():
            return _require_overlays(path, [path])
        if suffix == ".pdf" and path.is_file():
            from geoloc.inputs.maps.geopdf import convert_geopdf

            path = convert_geopdf(path, create_scratch_directory(path, self.scratch))
        check_raster(path)
        with open_raster(path) as dataset:
            return {path: read_georeference(path, dataset, self.crs)}

    def _find_in_directory(self, directory: Path, nesting: int) -> dict[Path, Georeference]:
        """Return the plain rasters in `directory`, or else those in its archives, PDFs or KML files."""
        files = list_files(directory)
        groups = [self.suffixes, ARCHIVES | UNSUPPORTED_FORMATS.keys(), {".pdf"}, {".kml"}]
        for rank, suffixes in enumerate(groups, 1):
            candidates = [file for file in files if file.suffix.lower() in suffixes]
            sheet_groups = [
                self._find_in_archive_member(file, nesting) if nesting else self.find(file) for file in candidates
            ]
            sheets = {path: georeference for group in sheet_groups for path, georeference in group.items()}
            if sheets:
                warn_of_skipped_files(files, set().union(*groups[rank:]), candidates[0].suffix)
                suitable = {
                    path: georeference for path, georeference in sheets.items() if not nesting or self.is_suitable(path)
                }
                return suitable or sheets
        raise GeolocError(
            f"{directory} holds no map: neither z/x/y tiles nor a georeferenced {' '.join(sorted(self.suffixes))}"
        )

    def _find_in_archive_member(self, file: Path, nesting: int) -> dict[Path, Georeference]:
        """Return the rasters in the archive member `file`, or none if it has no georeference."""
        # Agencies pack previews, logos and leaflets with their sheets.
        with suppress(NoGeoreferenceError):
            return self.find(file, nesting)
        logger.warning("%s has no georeference, and is skipped", file)
        return {}


def warn_of_skipped_files(files: list[Path], suffixes: set[str], preferred_kind: str) -> None:
    """Warn that those of `files` that have one of `suffixes` are skipped in favour of files of `preferred_kind`."""
    if skipped := [file for file in files if file.suffix.lower() in suffixes]:
        others = f" (and {len(skipped) - 1} more)" if skipped[1:] else ""
        logger.warning(
            "%s%s is skipped in favour of the %s files; name it to include it", skipped[0], others, preferred_kind
        )


def _require_overlays(path: Path, documents: list[Path]) -> dict[Path, Georeference]:
    if not (georeferences := read_overlays(documents)):
        raise NoGeoreferenceError(
            f"{path} holds no ground overlay, so no imagery; export the map as a KMZ or a GeoTIFF"
        )
    return georeferences
