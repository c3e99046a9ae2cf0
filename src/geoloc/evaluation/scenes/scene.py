"""A scene: one map, and frames whose true positions are known."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from geoloc.frame import Frame
from geoloc.geometry.geodesy import LatLon
from geoloc.geometry.grid import Grid
from geoloc.synthetic.frames import Reader


@dataclass(frozen=True)
class Trial:
    """A frame and its ground truth. A method receives only the frame that `load_frame` returns."""

    name: str
    load_frame: Callable[[], Frame]
    camera: LatLon | None
    centre: LatLon | None
    """The ground position at the image centre. If it is known, it is scored instead of `camera`."""
    on_map: bool = True


@dataclass(frozen=True)
class Scene:
    """One altitude of the sweep, or one real flight."""

    altitude_m: int | None
    grid: Grid
    read_map: Reader
    fingerprint: str
    """Changes whenever the map's imagery does."""
    trials: list[Trial]
    flight_name: str = ""
    map_paths: list[Path] | None = None
    """The source files, if they hold exactly this map and can be indexed without a copy."""
    dem_path: Path | None = None


def fingerprint_files(path: Path) -> str:
    """Return the names, sizes and modification times of the file `path` and its sidecars, or of a directory's files."""
    files = path.rglob("*") if path.is_dir() else (file for file in path.parent.iterdir() if _is_sidecar(file, path))
    return repr([(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(files)])


def _is_sidecar(file: Path, path: Path) -> bool:
    """Return whether `file` has the stem of `path`, followed by up to three suffixes."""
    return file.is_file() and path.stem in (file.stem, Path(file.stem).stem, Path(Path(file.stem).stem).stem)
