"""A directory of tiles named `z/x/y.ext` or `z/y/x.ext`."""

import re
from functools import partial
from pathlib import Path

import PIL.Image

from geoloc.files import list_directory, list_files
from geoloc.inputs.maps.sheets import ARCHIVES, warn_of_skipped_files
from geoloc.inputs.maps.sources import MAP_SUFFIXES
from geoloc.inputs.maps.tile_layout import TileSet, decode_tile, detect_layout
from geoloc.inputs.maps.tile_levels import TileLevel, open_scheme_levels
from geoloc.inputs.maps.tile_scheme import GEODETIC, MERCATOR, choose_scheme

TILE_SUFFIXES = {".png", ".jpg", ".jpeg", ".webp"}
MAX_ZOOM = 30
"""A directory whose name is a larger number, such as a year, is not a zoom level."""
TILE_MAP_RESOURCE = "tilemapresource.xml"
MERCATOR_VIEWERS = ("leaflet.html", "googlemaps.html")
"""gdal2tiles writes these files only for the Mercator profile."""


def open_tile_directory(path: Path, scheme_name: str | None = None) -> list[TileLevel]:
    """Return the zoom levels to read under `path`, or an empty list if it holds no tiles."""
    if not path.is_dir():
        return []
    subdirectories, other_files = list_directory(path)
    zooms = [
        directory for directory in subdirectories if directory.name.isdecimal() and int(directory.name) <= MAX_ZOOM
    ]
    keys = {
        int(directory.name): tiles
        for directory in sorted(zooms, key=lambda directory: -int(directory.name))
        if (tiles := _list_tiles(directory))
    }
    if not keys:
        return []
    other_files += [file for other in subdirectories if other not in zooms for file in list_files(other)]
    warn_of_skipped_files(other_files, MAP_SUFFIXES | ARCHIVES, "z/x/y tile")
    tile_set = TileSet(path, keys, partial(_read_tile, path.absolute()))
    layout = detect_layout(tile_set)
    crs = None if scheme_name else _read_described_crs(path)
    scheme = choose_scheme(tile_set, layout, scheme_name, crs, (path / TILE_MAP_RESOURCE).exists())
    return open_scheme_levels(tile_set, layout, scheme)


def _list_tiles(zoom_directory: Path) -> dict[tuple[int, int], str]:
    """Return the path of each tile in `zoom_directory`, relative to its parent, by the two indices in that path."""
    return {
        (int(file.parent.name), int(file.stem)): str(file.relative_to(zoom_directory.parent))
        for file in list_files(zoom_directory)
        if file.suffix.lower() in TILE_SUFFIXES
        and file.stem.isdecimal()
        and file.parent.name.isdecimal()
        and file.parents[1] == zoom_directory
    }


def _read_tile(directory: Path, relative_path: str) -> PIL.Image.Image:
    return decode_tile(directory / relative_path, str(directory / relative_path))


def _read_described_crs(directory: Path) -> str | None:
    """Return the CRS from the files that gdal2tiles writes beside the tiles, or `None` if there are none."""
    if (directory / TILE_MAP_RESOURCE).is_file():
        profile = re.search(rb'profile="([\w-]+)"', (directory / TILE_MAP_RESOURCE).read_bytes())
        if not profile or b"mercator" in profile[1].lower():
            return MERCATOR
        return GEODETIC if b"geodetic" in profile[1] else "another"
    if any((directory / name).is_file() for name in MERCATOR_VIEWERS):
        return MERCATOR
    if (viewer := directory / "openlayers.html").is_file():
        text = viewer.read_bytes()
        return MERCATOR if re.search(rb"EPSG:(3857|900913)", text) else GEODETIC if b"EPSG:4326" in text else None
    return None
