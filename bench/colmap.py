"""Compare the CPU time of `geoloc locate` on seneca with COLMAP's, and with its own on snow-survey.

It needs `pip install pycolmap`. COLMAP is given the pairs to match, from the true positions, and is not georeferenced.
"""

import tempfile
import time
from itertools import combinations
from pathlib import Path

import pycolmap
from adjustment import run_jobs
from common import Flight, create_parser

FEATURE_COUNT, IMAGE_SIDE_PX, PAIRS_PER_PHOTO = 1500, 800, 9


def select_nearest_pairs(truth):
    """Return the names of the `PAIRS_PER_PHOTO` × n pairs of photos whose positions in `truth` are nearest."""
    pairs = sorted(combinations(truth, 2), key=lambda pair: truth[pair[0]].compute_distance_m(truth[pair[1]]))
    return pairs[: PAIRS_PER_PHOTO * len(truth)]


def run_colmap(flight, directory):
    """Return the number of photos in the largest model of `flight`, and the CPU time per photo in milliseconds."""
    database_path, pairs_path, frames = directory / "database.db", directory / "pairs.txt", flight.directory / "frames"
    pairs_path.write_text("".join(f"{first} {second}\n" for first, second in select_nearest_pairs(flight.truth)))
    one_thread = {"num_threads": 1}
    extraction = one_thread | {"max_image_size": IMAGE_SIDE_PX, "sift": {"max_num_features": FEATURE_COUNT}}
    start_s = time.process_time()
    pycolmap.extract_features(database_path, frames, [], pycolmap.CameraMode.SINGLE, extraction_options=extraction)
    pycolmap.match_image_pairs(database_path, one_thread, {"match_list_path": pairs_path})
    models = pycolmap.global_mapping(database_path, frames, directory, one_thread)
    cpu_ms = 1000 * (time.process_time() - start_s) / len(flight.jobs)
    return max((model.num_reg_images() for model in models.values()), default=0), cpu_ms


if __name__ == "__main__":
    args = create_parser(__doc__).parse_args()
    pycolmap.logging.minloglevel = pycolmap.logging.ERROR
    seneca, snow_survey = (Flight(args.data / "flights" / name) for name in ("seneca", "snow-survey"))
    seneca_ms, snow_survey_ms = (run_jobs(each.ensure_index(args.work), each.jobs)[1] for each in (seneca, snow_survey))
    print(f"geoloc: seneca {seneca_ms:.0f} ms a photo, snow-survey {snow_survey_ms / seneca_ms:.2f}× that", flush=True)
    with tempfile.TemporaryDirectory() as directory:
        photo_count, colmap_ms = run_colmap(seneca, Path(directory))
    print(f"COLMAP: {photo_count} of {len(seneca.jobs)} photos, {colmap_ms:.0f} ms each: {colmap_ms / seneca_ms:.1f}×")
