"""The entry points of `geoloc-train` and `geoloc-evaluate`. In the plain install they name the missing extra."""

import sys
from importlib import import_module

from geoloc.errors import GeolocError
from geoloc.runtime.extras import require_extra


def run_training() -> None:
    _run_command("geoloc.cli.train", "training")


def run_evaluation() -> None:
    _run_command("geoloc.cli.evaluate", "evaluation")


def _run_command(module_name: str, purpose: str) -> None:
    """Call `main` of the module `module_name`, or exit with an error if the `train` extra is not installed."""
    try:
        with require_extra("train", purpose):
            module = import_module(module_name)
    except GeolocError as error:
        sys.exit(f"Error: {error}")
    module.main()
