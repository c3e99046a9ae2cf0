"""`geoloc map`."""

from pathlib import Path

import click

from geoloc.cli.options import output_option, overwrite_option, parse_search_area
from geoloc.geometry.geodesy import SearchArea
from geoloc.inputs.maps.fetch import SOFTWARE, FetchRequest, fetch_map
from geoloc.outputs.guard import Output, make_software_predicate, reserve_outputs

IMAGERY_RESOLUTION_M, TERRAIN_RESOLUTION_M = 0.5, 5.0


@click.group("map")
def maps() -> None:
    """Download a map of an area."""


@maps.command()
@click.argument("source")
@click.option(
    "--around", required=True, callback=parse_search_area, metavar="LAT,LON,RADIUS_M", help="The area to download."
)
@output_option("--out", "FILE.tif", "The GeoTIFF to write.", required=True)
@click.option(
    "--resolution",
    type=float,
    metavar="METRES",
    help=f"The pixel size. The default is {IMAGERY_RESOLUTION_M}, or {TERRAIN_RESOLUTION_M} with --terrain.",
)
@click.option("--layer", metavar="NAME", help="The layer of a WMS or WMTS.")
@click.option("--terrain", is_flag=True, help="Download heights, for `index build --dem`.")
@overwrite_option
def fetch(
    source: str,
    around: SearchArea,
    out: Path,
    resolution: float | None,
    layer: str | None,
    terrain: bool,
    overwrite: bool,
) -> None:
    """Download an area from the URL of a WMS, a WMTS, {z}/{x}/{y} tiles or a cloud-optimised GeoTIFF."""
    if resolution is None:
        resolution = TERRAIN_RESOLUTION_M if terrain else IMAGERY_RESOLUTION_M
    with reserve_outputs([Output(out, "fetched map", make_software_predicate(SOFTWARE))], overwrite=overwrite):
        fetch_map(FetchRequest(source, around, resolution, layer, terrain), out, overwrite)
    click.echo(f"{out}: {out.stat().st_size / 1e6:.1f} MB")
