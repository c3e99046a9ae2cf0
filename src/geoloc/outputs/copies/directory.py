"""The directories of geotagged and georeferenced copies: their file names, and the removal of stale copies."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath

from geoloc.files import report_write_errors
from geoloc.outputs.copies import georeference, geotag
from geoloc.outputs.guard import Output
from geoloc.outputs.source import SourceImage
from geoloc.results import Fix, Result

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CopyFormat:
    """How one kind of copy is named, written and recognised."""

    label: str
    suffix: str | None
    """`None` keeps the photo's own suffix."""
    needs_camera: bool
    write_copy: Callable[[SourceImage, Fix, Path], None]
    is_copy: Callable[[Path], bool]
    is_copy_of: Callable[[Path, SourceImage], bool]
    """Whether a file that passes `is_copy` was made from the given photo."""


GEOTAGGED = CopyFormat("geotagged", None, True, geotag.write_geotagged, geotag.is_geotagged_copy, geotag.is_copy_of)
GEOREFERENCED = CopyFormat(
    "georeferenced", ".tif", False, georeference.write_copy, georeference.is_georeferenced_copy, georeference.is_copy_of
)


class CopyWriter:
    """Writes a copy of each located photo into `directory`. `photos` maps names in the results to paths."""

    def __init__(self, copy_format: CopyFormat, directory: Path, photos: Mapping[str, Path]) -> None:
        self._format = copy_format
        kind, lock_path = f"{copy_format.label} copy of this photo", directory / "*"
        self.outputs = {
            name: Output(directory / file_name, kind, partial(self._is_replaceable, photos[name]), lock_path)
            for name, file_name in flatten_names(photos, copy_format.suffix).items()
        }

    def write(self, result: Result, source: SourceImage) -> None:
        """Write the copy for `result`. If `result` cannot have one, remove the copy that an earlier run left."""
        path = self.outputs[result.file].path
        if not isinstance(result, Fix) or (self._format.needs_camera and result.lat is None):
            with report_write_errors(path):
                self._remove_stale_copy(path, source)
        if isinstance(result, Fix):
            self._format.write_copy(source, result, path)

    def _is_replaceable(self, photo: Path, path: Path) -> bool:
        # Cameras reuse file names, and another flight's copy may be all that is left of its original.
        # An unreadable photo gets no copy, so it replaces nothing.
        source = SourceImage(photo)
        return self._format.is_copy(path) and (not source.tags.width or self._format.is_copy_of(path, source))

    def _remove_stale_copy(self, path: Path, source: SourceImage) -> None:
        """Delete the copy at `path` if it can be made again from `source`; otherwise rename it to `*.stale`."""
        if not (path.is_file() and self._format.is_copy(path)):
            return
        if self._format.is_copy_of(path, source):
            path.unlink()
            logger.warning("deleted %s: it held the position from an earlier run, and this run has none", path)
        else:
            renamed = path.rename(f"{path}.{path.stat().st_mtime_ns}.stale")
            logger.warning("renamed %s to %s: it holds the position from an earlier run", path, renamed.name)


def flatten_names(names: Iterable[str], suffix: str | None = None) -> dict[str, str]:
    """Map each of `names` to a unique file name in one directory: `100MEDIA/a.jpg` becomes `100MEDIA_a.jpg`.

    `suffix`, if given, replaces each name's own.
    """
    flat_names: dict[str, str] = {}
    used_names: set[str] = set()
    for name in sorted(names, key=lambda name: len(PurePath(name).parts)):  # Names with no directory have priority.
        path = PurePath(name)
        joined = PurePath("_".join(part for part in path.parts if part not in (path.anchor, "..")))
        candidate, counter = joined.with_suffix(suffix or joined.suffix), 1
        while candidate.name.casefold() in used_names:
            counter += 1
            candidate = candidate.with_stem(f"{joined.stem}-{counter}")
        used_names.add(candidate.name.casefold())
        flat_names[name] = candidate.name
    return flat_names
