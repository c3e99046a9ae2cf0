"""Split a flight across its longer axis, to fine-tune on one half and score on ground that it does not show.

It writes four flight directories. `A-train` and `B-train` are the halves, without truth. `A-test` has the frames of
half B that overlap no frame of half A, and `B-test` the reverse.
"""

import math
import shutil

import numpy as np
from common import create_parser

from geoloc.geometry.geodesy import LocalPlane
from geoloc.inputs.truth import read_truth


def write_flight(source, directory, names, tables):
    """Copy the map, the frames `names` and their rows of `tables` from the flight `source` to `directory`."""
    (directory / "frames").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source / "map.tif", directory / "map.tif")
    for name in names:
        shutil.copyfile(source / "frames" / name, directory / "frames" / name)
    for table in tables:
        header, *rows = (source / table).read_text().splitlines()
        (directory / table).write_text("\n".join([header, *(row for row in rows if row.split(",")[0] in names), ""]))
    print(f"{directory}: {len(names)} frames")


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--flight", default="snow")
    parser.add_argument("--clear-m", type=float, default=180, help="the diagonal of a frame on the ground")
    args = parser.parse_args()
    source = args.data / "flights" / args.flight
    truth = read_truth(source / "truth.csv")
    first = next(iter(truth.values()))
    positions_m = {
        name: LocalPlane(first.lat, first.lon).from_wgs84(point.lat, point.lon) for name, point in truth.items()
    }
    axis = np.ptp(list(positions_m.values()), axis=0).argmax()
    ordered = sorted(positions_m, key=lambda name: positions_m[name][axis])
    halves = ordered[: len(ordered) // 2], ordered[len(ordered) // 2 :]
    for label, (train_names, other_names) in zip("AB", (halves, halves[::-1]), strict=True):
        test_names = [
            name
            for name in other_names
            if all(math.dist(positions_m[name], positions_m[train_name]) > args.clear_m for train_name in train_names)
        ]
        write_flight(source, args.work / f"{args.flight}-{label}-train", train_names, ["telemetry.csv"])
        write_flight(source, args.work / f"{args.flight}-{label}-test", test_names, ["telemetry.csv", "truth.csv"])
