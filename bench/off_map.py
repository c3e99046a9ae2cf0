"""Search for the flights' frames on and off their maps, and store the evidence to which the acceptance model is fitted.

Each flight is scored by a fit that excludes its trials. A run resumes from the files in WORK. `--set fresh` runs
further off-map trials, which no fit uses, with the default search and the pretrained model. `--set stadium` does
so for fengyuan's photos, mirrored and at four rotations, because its stadium is symmetrical.
"""

import math
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product

import numpy as np
from common import FLIGHTS, SIMULATED_EVIDENCE, Flight, create_parser, ensure_index, get_group
from precision import ChicoMosaic
from scipy.stats import beta

from geoloc import Frame, Locator, SearchArea, Telemetry
from geoloc.evaluation.scoring.flight import RIGHT_FIX_M, WRONG_FIX_M
from geoloc.geometry.camera import Pose, camera_to_world
from geoloc.geometry.geodesy import LatLon
from geoloc.inputs.photos.reading import read_photo
from geoloc.runtime.forking import set_forking_enabled
from geoloc.runtime.parallel import map_in_parallel
from geoloc.search.refusals import is_outside
from geoloc.search.rematch import compute_final_matches
from geoloc.search.search import Search
from geoloc.search.solve import solve_fix
from geoloc.search.views import Query
from geoloc.stopwatch import Stopwatch
from geoloc.synthetic.frames import simulate_frame
from geoloc.synthetic.landscape import Landscape
from geoloc.training.acceptance.fitting import describe_outcomes, leave_each_group_out
from geoloc.training.acceptance.records import TrialRecord, make_exhaustive_model, read_evidence, write_evidence

MAPS = [name for name in FLIGHTS if name != "ariel-low"]
COUNTS = {"fit": {"elsewhere": 1700, "circle": 200, "chico": 196}, "fresh": {"elsewhere": 2400, "upside-down": 600}}
CHUNK_SIZE = 50
TINY_FRAME_COUNT = 150


@dataclass(frozen=True)
class Trial:
    """One search for frame `frame_index` of `flight` on `map`. `kind` says how the two are related."""

    kind: str
    flight: str
    frame_index: int
    map: str
    has_telemetry: bool = True
    near: SearchArea | None = None
    quarter_turns: int = 0


@cache
def load_flight(name) -> Flight:
    return Flight(args.data / "flights" / name)


@cache
def load_chico(parity) -> ChicoMosaic:
    return ChicoMosaic(args.data, args.work, parity)


@cache
def open_locator(name) -> Locator:
    if name.startswith("tiny"):
        # Barely ten frames fit in these maps, and generated junctions are alike. Relaxed priors would only cost time.
        landscape = Landscape(int(name[-1]))
        map_path = landscape.write_map(args.work / f"{name}.tif", landscape.grid(500, 300, 1))
        return replace(Locator.open(ensure_index(map_path, args.work / name)), max_wrong_priors=0)
    return Locator.open(
        load_chico(name).index_path if name in ("odd", "even") else load_flight(name).ensure_index(args.work)
    )


@cache
def simulate_chico_frames(parity):
    return [frame for frame, _ in load_chico(parity).simulate_nadir_frames(2)]


@cache
def generate_frame(frame_index):
    landscape, rng = Landscape(9), np.random.default_rng(frame_index)
    telemetry = Telemetry(150, rng.uniform(0, 360), -90, 0, 60)
    pose = Pose(*rng.uniform(-3000, 3000, 2), telemetry.height_m, camera_to_world(telemetry.heading_deg))
    image, _ = simulate_frame(landscape.reader("summer"), landscape.plane, pose, telemetry.hfov_deg, (320, 180), 0.6)
    return Frame(image, telemetry)


def compute_view_radius_m(telemetry: Telemetry):
    """Return the greatest ground distance from the camera to a frame's corner, with a 10 % margin."""
    half_diagonal = 1.25 * math.tan(math.radians(telemetry.hfov_deg / 2))
    tilt = math.radians(telemetry.pitch_deg + 90)
    return 1.1 * telemetry.height_m * math.hypot(2 * math.tan(tilt), half_diagonal / math.cos(tilt) ** 2)


def sample_wrong_area(name, frame_index, rng):
    """Return a search area around another frame of the flight that is well outside this frame's view, or `None`."""
    positions, radius_m = list(load_flight(name).truth.values()), float(rng.choice([30, 100, 200]))
    min_distance_m = radius_m + 2 * compute_view_radius_m(load_flight(name).jobs[frame_index].telemetry)
    far_positions = [
        position for position in positions if position.compute_distance_m(positions[frame_index]) > min_distance_m
    ]
    return (
        SearchArea(*vars(far_positions[rng.integers(len(far_positions))]).values(), radius_m) if far_positions else None
    )


def plan_trials():
    """Return the trials of each set. `fit` and `fresh` are disjoint."""
    rng = np.random.default_rng(0)
    frames = [(name, frame_index) for name in FLIGHTS for frame_index in range(len(load_flight(name).jobs))]
    circles = ((frame, sample_wrong_area(*frame, rng)) for frame in frames if not frame[0].startswith("ariel"))
    pools = {
        "elsewhere": [
            Trial("elsewhere", *frame, other) for frame, other in product(frames, MAPS) if other not in frame[0]
        ],
        "circle": [Trial("circle", *frame, frame[0], near=near) for frame, near in circles if near],
        "chico": [Trial("chico", *sides) for n in range(98) for sides in (("odd", n, "even"), ("even", n, "odd"))],
        "upside-down": [Trial("upside-down", *frame, frame[0]) for frame in frames],
    }
    pools = {kind: [pool[n] for n in rng.permutation(len(pool))] for kind, pool in pools.items()}
    sets = {"fit": [Trial("mirrored", *frame, frame[0]) for frame in frames], "fresh": []}
    for name, counts in COUNTS.items():
        trials = sets[name] + [pools[kind].pop() for kind, count in counts.items() for _ in range(count)]
        sets[name] = [replace(trials[n], has_telemetry=n % 3 != 0) for n in rng.permutation(len(trials))]
    sets["fit"] = [Trial("on-map", *frame, frame[0]) for frame in frames] + sets["fit"]
    sets["fit"] += [Trial("tiny", "generated", n, f"tiny-{m}") for n in range(TINY_FRAME_COUNT) for m in range(1, 5)]
    sets["stadium"] = [
        Trial("mirrored", "fengyuan", frame_index, "fengyuan", has_telemetry, quarter_turns=quarter_turns)
        for frame_index, has_telemetry, quarter_turns in product(
            range(len(load_flight("fengyuan").jobs)), (True, False), range(4)
        )
    ]
    return sets


def label_candidate(trial: Trial, frame, candidate):
    """Return whether `candidate` is correct for `trial`, or `None` to exclude it from the fit."""
    if trial.kind not in ("on-map", "circle"):
        return False
    locator, truth = open_locator(trial.map), [*load_flight(trial.flight).truth.values()][trial.frame_index]
    query = Query(frame, locator.embedder, Stopwatch())
    search = Search(locator.index, locator.verifier, locator.acceptance_model)
    fix = solve_fix(frame, compute_final_matches(query, candidate, search, None), locator.index)
    if trial.near:  # The locator refuses a camera outside the circle, even at the true place.
        return (
            None
            if fix and is_outside(fix.position, trial.near, fix.radius95_m) and is_centred_near(fix, truth)
            else False
        )
    error_m = fix.position.compute_distance_m(truth) if fix else math.inf
    # An imprecise candidate is too close to the truth to train on as a negative.
    return True if error_m <= RIGHT_FIX_M else False if error_m > WRONG_FIX_M else None


def is_centred_near(fix, truth):
    """Return whether the image centre of the nadir `fix` is near `truth`."""
    return LatLon(fix.center_lat, fix.center_lon).compute_distance_m(truth) <= WRONG_FIX_M


def run_trial(trial: Trial):
    """Run `trial`, and return the evidence of its candidates."""
    if trial.kind == "chico":
        frame = simulate_chico_frames(trial.flight)[trial.frame_index]
    elif trial.kind == "tiny":
        frame = generate_frame(trial.frame_index)
    else:
        job = load_flight(trial.flight).jobs[trial.frame_index]
        frame = read_photo(job.photo, job.telemetry)
    flips = {"mirrored": np.s_[:, ::-1], "upside-down": np.s_[::-1]}
    image = np.rot90(frame.image[flips.get(trial.kind, ...)], trial.quarter_turns).copy()
    frame = replace(frame, image=image, telemetry=frame.telemetry if trial.has_telemetry else Telemetry())
    group = "chico" if trial.kind == "chico" else get_group(trial.flight)
    locator = open_locator(trial.map)
    if args.set == "fit":
        locator = replace(locator, acceptance_model=make_exhaustive_model(locator.acceptance_model))
    return TrialRecord.record_search(
        locator,
        frame,
        group,
        trial.kind == "on-map",
        partial(label_candidate, trial, frame),
        trial.near,
    )


def collect_evidence(name, trials) -> list[TrialRecord]:
    """Run `trials` in chunks, saving each on completion and reusing saved ones. Return all their evidence."""
    paths = {start: args.work / f"{name}-{start:04d}.jsonl.gz" for start in range(0, len(trials), CHUNK_SIZE)}
    for start, path in paths.items():
        if not path.exists():
            write_evidence(path, list(map_in_parallel(run_trial, trials[start : start + CHUNK_SIZE])))
    evidence = [trial for path in paths.values() for trial in read_evidence(path)]
    write_evidence(args.work / f"{name}.jsonl.gz", evidence)
    return evidence


def print_false_fixes(trials, evidence: list[TrialRecord], decisions):
    """Print the false fixes among the off-map trials, with a Clopper-Pearson interval of their rate."""
    outcomes = [
        (trial, record.classify_outcome(decisions[record.group]))
        for trial, record in zip(trials, evidence, strict=True)
    ]
    fixes = [trial for trial, outcome in outcomes if outcome == "wrong" and trial.kind != "on-map"]
    count, total = len(fixes), sum(trial.kind != "on-map" for trial in trials)
    low, high = beta.ppf(0.025, count, total - count + 1) if count else 0, beta.ppf(0.975, count + 1, total - count)
    print(f"{count} fixes in {total} trials off the map; 95 % interval {low:.3%} to {high:.3%}", *fixes, sep="\n  ")


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--set", choices=[*COUNTS, "stadium"], default="fit")
    args = parser.parse_args()
    set_forking_enabled(True)
    trials, pretrained = plan_trials()[args.set], open_locator(MAPS[0]).acceptance_model
    for name in {trial.map for trial in trials}:
        open_locator(name)  # Before the workers start, so that each index is built once.
    evidence = collect_evidence(args.set, trials)
    decisions = dict.fromkeys((record.group for record in evidence), pretrained)
    if args.set == "fit":
        fit_trials = evidence + read_evidence(SIMULATED_EVIDENCE)
        decisions = leave_each_group_out(fit_trials, pretrained.false_fix_rate, pretrained)
    for group, decision in decisions.items():
        group_records = [
            (trial, record) for trial, record in zip(trials, evidence, strict=True) if record.group == group
        ]
        for name in dict.fromkeys(trial.flight for trial, _ in group_records):
            flight_records = [record for trial, record in group_records if trial.flight == name]
            print(f"{name}: {describe_outcomes(flight_records, decision)}")
    print_false_fixes(trials, evidence, decisions)
