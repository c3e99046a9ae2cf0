"""Measure the accuracy of single photos on the real flights, with their telemetry unchanged, perturbed or withheld."""

from dataclasses import replace

from common import FLIGHTS, REAL_EVIDENCE, SIMULATED_EVIDENCE, Flight, create_parser, get_group, locate_in_index

from geoloc import Locator, Telemetry
from geoloc.training.acceptance.fitting import fit_decision
from geoloc.training.acceptance.records import read_evidence

CONDITIONS = {
    "as-flown": lambda telemetry, sign: telemetry,
    "heading-off": lambda telemetry, sign: replace(telemetry, heading_deg=telemetry.heading_deg + 30 * sign),
    "height-off": lambda telemetry, sign: replace(telemetry, height_m=telemetry.height_m * (1 + 0.3 * sign)),
    "no-heading": lambda telemetry, sign: replace(telemetry, heading_deg=None),
    "hfov-only": lambda telemetry, sign: Telemetry(hfov_deg=telemetry.hfov_deg),
    "tags-only": lambda telemetry, sign: Telemetry(),
}


def fit_without_flight(name, pretrained):
    """Return the acceptance model that is fitted to the stored evidence of all groups but that of flight `name`."""
    trials = read_evidence(REAL_EVIDENCE) + read_evidence(SIMULATED_EVIDENCE)
    other_trials = [trial for trial in trials if trial.group != get_group(name)]
    return fit_decision(other_trials, pretrained.false_fix_rate, pretrained)


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--flights", nargs="+", default=FLIGHTS)
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=["as-flown"])
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--encoder")
    parser.add_argument("--held-out", action="store_true", help="refit the acceptance model without each flight")
    args = parser.parse_args()
    for name in args.flights:
        flight = Flight(args.data / "flights" / name, args.every)
        index_path = flight.ensure_index(args.work, encoder=args.encoder)
        model = Locator.open(index_path).acceptance_model
        model = fit_without_flight(name, model) if args.held_out else model
        for condition in args.conditions:
            perturb_telemetry = CONDITIONS[condition]
            jobs = [
                replace(job, telemetry=perturb_telemetry(job.telemetry, (-1) ** i)) for i, job in enumerate(flight.jobs)
            ]
            results = locate_in_index(index_path, jobs, acceptance_model=model)
            print(f"{name}, {condition}: {flight.format_summary(results)}", flush=True)
