"""Measure accuracy on simulated screenshots and photos of a screen, and false screen detections in real photos."""

import cv2
import numpy as np
from common import Flight, create_parser, locate_in_index

from geoloc import Fix, Telemetry
from geoloc.batch import Job
from geoloc.inputs.photos.discovery import find_photos
from geoloc.inputs.photos.reading import read_photo
from geoloc.inputs.screens.region import find_screen_region
from geoloc.synthetic.screens import simulate_screen_photo, simulate_screenshot

SIMULATORS = {"screenshots": simulate_screenshot, "photos of a screen": simulate_screen_photo}


def simulate_jobs(flight, kind, directory):
    """Write each photo of `flight` to `directory` as an untagged `kind`, and yield a job with only its `hfov_deg`."""
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for job in flight.jobs:
        frame = read_photo(job.photo, job.telemetry, min_side_px=1080)
        image, _ = SIMULATORS[kind](frame.image, rng)
        cv2.imwrite(str(path := directory / job.photo.name), image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])
        yield Job(path, Telemetry(hfov_deg=frame.telemetry.hfov_deg))


def has_screen_region(path):
    """Return whether a screen is detected in the photo at `path`, regardless of its tags."""
    frame = read_photo(path)
    return bool(frame.pixels.corners or find_screen_region(frame.image))


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--flight", default="fengyuan")
    args = parser.parse_args()
    flight = Flight(args.data / "flights" / args.flight)
    for kind in SIMULATORS:
        results = locate_in_index(
            flight.ensure_index(args.work), list(simulate_jobs(flight, kind, args.work / kind / args.flight))
        )
        cameras = [result for result in results if isinstance(result, Fix) and result.lat is not None]
        right_count = flight.score_results(cameras).is_right.sum()
        print(f"{args.flight}, {kind}: {flight.format_summary(results)}; {right_count} right cameras", flush=True)
    photos = find_photos(sorted(args.data.glob("flights/*/frames")))
    print(f"ordinary photos with a detected screen: {sum(map(has_screen_region, photos))} of {len(photos)}")
