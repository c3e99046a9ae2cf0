"""`geoloc index`."""

from pathlib import Path
from typing import Any

import click

from geoloc.cli.options import PATH, device_option, output_option
from geoloc.index.build import build_index
from geoloc.index.manifest import Manifest


@click.group()
def index() -> None:
    """Build or describe the index of an area."""


@index.command()
@click.argument("maps", nargs=-1, required=True, type=PATH, metavar="MAP...")
@output_option("--out", "DIR", "The index directory. An existing index is replaced.", required=True)
@click.option("--encoder", type=PATH, metavar="FILE", help="An encoder.safetensors from a training run.")
@click.option("--dem", type=PATH, multiple=True, help="Terrain heights: a file, directory or zip. Repeatable.")
@click.option("--dem-unit", metavar="UNIT", help="The unit of the terrain heights: m, ft, us-ft, dm, cm or mm.")
@click.option("--crs", help="The CRS of files that state none, such as EPSG:32632; or GCJ-02 for Chinese tiles.")
@click.option("--tile-scheme", metavar="NAME", help="The scheme of a tile directory or MBTiles, such as xyz or tms.")
@click.option("--map-accuracy", "map_accuracy_m", type=float, metavar="METRES", help="The map's own error, at 95 %.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@device_option
def build(maps: tuple[Path, ...], out: Path, **settings: Any) -> None:
    """Index a map: georeferenced files, directories or zips of them, or a z/x/y tile directory."""
    build_index(maps, out, progress=True, **settings)
    click.echo(describe_index(out))


@index.command()
@click.argument("directory", type=PATH, metavar="DIR")
def info(directory: Path) -> None:
    """Describe an index, and verify all of its files."""
    Manifest.read(directory).verify_files(directory)
    click.echo(describe_index(directory))


def describe_index(directory: Path) -> str:
    """Return a summary of the index in `directory`, with one property on each line."""
    manifest = Manifest.read(directory)
    grid, terrain_m = manifest.grid, max((patch.resolution_m for patch in manifest.terrain_grids), default=0)
    levels = (
        f"{level_grid.resolution_m:.2f} m/px ({cell_count:,} cells)"
        for level_grid, cell_count in zip(manifest.grids, manifest.tiles, strict=True)
    )
    properties = {
        "index": f"{directory} (format {manifest.format_version}, {sum(manifest.file_bytes.values()) / 1e6:.1f} MB)",
        "map": ", ".join(manifest.sources),
        "centre": f"{grid.plane.lat:.6f}, {grid.plane.lon:.6f}",
        "extent": f"{grid.width * grid.resolution_m / 1000:.2f} × {grid.height * grid.resolution_m / 1000:.2f} km",
        "levels": ", ".join(levels),
        "accuracy": f"{manifest.map_accuracy_m:.1f} m at 95 %" + ("" if manifest.map_accuracy_stated else ", assumed"),
        "terrain": f"{terrain_m:.1f} m/px" if terrain_m else "none",
        "encoder": f"sha256 {manifest.encoder_sha256[:16]}",
    }
    return "\n".join(f"{name:9}{value}" for name, value in properties.items())
