"""Measure the peak memory of the outputs together, on a generated survey with exact fixes and no search.

    python bench/output_memory.py index/site 300 3000
    python bench/output_memory.py index/site 40 --mosaic-scale 13

Control points are left out, because they need an adjustment. The surveyed area grows with the count, and each count
runs in its own process. `--mosaic-scale` measures the mosaic alone, at the native resolution of photos that are so many
times 400 × 300 px: 13 gives 20 MP.
"""

import argparse
import math
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np

from geoloc.cli.outputs import Outputs
from geoloc.geometry.pixels import SourcePixels
from geoloc.index.reading import Index
from geoloc.outputs.run.options import OutputOptions

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from exact_fix import create_exact_fix

STEP_PX = 120
STEP_M = STEP_PX * 2 * 100 * math.tan(math.radians(35)) / 400
"""The distance between photos. The ground repeats with this period, so all photos share one image."""


def get_peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def compute_flat_heights(points_m: np.ndarray) -> np.ndarray:
    return np.zeros(points_m.shape[:-1])


def measure_survey(index_path: Path, count: int, mosaic_scale: int | None) -> str:
    """Write the outputs for `count` photos, and return a line with the peak memory, CPU time and file sizes."""
    index, side = Index(index_path), math.ceil(math.sqrt(count))
    scale = mosaic_scale or 1
    noise = np.random.default_rng(0).integers(0, 256, (30 * scale, 30 * scale, 3), np.uint8)
    tile, pixels = cv2.resize(noise, (STEP_PX * scale,) * 2), SourcePixels(400 * scale, 300 * scale)
    jpeg = cv2.imencode(".jpg", np.tile(tile, (3, 4, 1))[: pixels.height, : pixels.width])[1].tobytes()
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        photos = {f"{photo_index}.jpg": directory / f"{photo_index}.jpg" for photo_index in range(count)}
        for path in photos.values():
            path.write_bytes(jpeg)
        names = {"report": "a.html", "mosaic": "a.tif", "geotag": "tagged"}
        paths = {option: directory / name for option, name in (names | {"georeference": "georeferenced"}).items()}
        options = OutputOptions(out=(directory / "a.geojson",), **paths)
        if mosaic_scale:
            options = OutputOptions(out=options.out, mosaic=paths["mosaic"], mosaic_resolution="native")
        before_mb = get_peak_mb()
        with Outputs(options, photos, list(photos.values()), {"index": index_path}).open(index) as outputs:
            for photo_index, name in enumerate(photos):
                east_m, north_m = STEP_M * (np.array(divmod(photo_index, side)) - side / 2)
                outputs.write(
                    create_exact_fix(
                        east_m,
                        north_m,
                        0,
                        plane=index.grid.plane,
                        terrain=compute_flat_heights,
                        file=name,
                        pixels=pixels,
                    )
                )
        written = [name for name in ("report", "mosaic") if getattr(options, name)]
        sizes = ", ".join(f"{name} {paths[name].stat().st_size / 1e6:.0f} MB" for name in written)
    memory = f"peak {get_peak_mb():.0f} MB ({before_mb:.0f} before)"
    return f"{count} photos: {memory}, {time.process_time():.0f} s of CPU; {sizes}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    parser.add_argument("counts", type=int, nargs="+")
    parser.add_argument("--mosaic-scale", type=int)
    args = parser.parse_args()
    for count in args.counts:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            print(pool.submit(measure_survey, args.index, count, args.mosaic_scale).result(), flush=True)
