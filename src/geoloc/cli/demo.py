"""The `geoloc demo` command."""

from pathlib import Path

import click
import numpy as np

from geoloc.cli.options import output_option, overwrite_option
from geoloc.files import replace_atomically
from geoloc.frame import Frame, Telemetry
from geoloc.geometry.camera import Pose, camera_to_world
from geoloc.index.build import build_index
from geoloc.locator import Locator
from geoloc.outputs.guard import Output, make_signature_predicate, make_tiff_predicate, reserve_outputs
from geoloc.outputs.report.demo import write_demo_figure
from geoloc.results import Fix
from geoloc.synthetic.frames import simulate_frame
from geoloc.synthetic.landscape import Landscape

SIDE_M, RESOLUTION_M = 900, 0.5
FRAMES = 8
HFOV_DEG, FRAME_SIZE = 70, (640, 480)
FIGURE_SIGNATURE = r"\xff\xc0\x00\x11\x08\x03\xc0\x06\x40"
"""Matches the frame header of a JPEG with the figure's size, 1600 × 960 px."""


@click.command()
@output_option("--out", "DIR", "The output directory.", default=["demo"], show_default=True)
@overwrite_option
def demo(out: Path, overwrite: bool) -> None:
    """Generate a landscape, index its summer map, and locate photos of it from other seasons."""
    click.echo("All imagery in this demo is GENERATED. It shows how geoloc works, not how well it does on real photos.")
    landscape, rng = Landscape(), np.random.default_rng(0)
    map_path, figure_path = out / "generated-map.tif", out / "generated-fixes.jpg"
    is_demo_map = make_tiff_predicate(lambda dataset: dataset.crs == landscape.plane.crs)  # No real map has this CRS.
    is_demo_figure = make_signature_predicate(FIGURE_SIGNATURE)
    outputs = [Output(map_path, "demo map", is_demo_map), Output(figure_path, "demo picture", is_demo_figure)]
    click.get_current_context().with_resource(reserve_outputs(outputs, overwrite=overwrite))
    with replace_atomically(map_path) as temporary_path:
        landscape.write_map(temporary_path, landscape.grid(SIDE_M, SIDE_M, RESOLUTION_M))
    build_index(map_path, out / "generated-index", progress=True)
    locator = Locator.open(out / "generated-index")
    captioned_frames = []
    for frame_index in range(FRAMES):
        season, pitch_deg = ("autumn", "spring", "winter")[frame_index % 3], -60 if frame_index % 4 == 3 else -90
        east_m, north_m = rng.uniform(-0.33 * SIDE_M, 0.33 * SIDE_M, 2)
        pose = Pose(east_m, north_m, rng.uniform(80, 130), camera_to_world(rng.uniform(0, 360), pitch_deg))
        image, _ = simulate_frame(landscape.reader(season), landscape.plane, pose, HFOV_DEG, FRAME_SIZE, 0.25)
        # The telemetry has a height error of a few per cent, and no heading.
        telemetry = Telemetry(pose.height_m * rng.normal(1, 0.05), None, pitch_deg, hfov_deg=HFOV_DEG)
        result = locator.locate(Frame(image, telemetry))
        if isinstance(result, Fix):
            position = result.position
            outcome = f"{position.compute_distance_m(landscape.plane.to_wgs84(pose.position_m)):.1f} m off"
            details = f"at {position.lat:.6f}, {position.lon:.6f} (95 % radius {result.radius95_m:.1f} m)"
        else:
            outcome, details = "no fix", f"({result.reason})"
        click.echo(f"frame {frame_index + 1}, {season}, pitch {pitch_deg}: {outcome} {details}")
        captioned_frames.append((f"{frame_index + 1}: {season}, {outcome}", image, result))
    write_demo_figure(figure_path, locator.index, captioned_frames)
    click.echo(f"The picture is {figure_path}")
