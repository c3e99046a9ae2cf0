"""The command `geoloc-evaluate`, also run as `python evaluate.py`."""

from pathlib import Path

from hydra.utils import get_method
from omegaconf import DictConfig

from geoloc.cli.hydra_app import run_with_config
from geoloc.evaluation.settings import CONDITION_GROUPS, PIPELINE_METHOD, read_settings

SIMULATION_KEYS = (*CONDITION_GROUPS, "altitude", "generated_resolution_m", "off_map_frames", "frame_px", "hfov_deg")
BENCHMARK_KEYS = {
    "template": ("methods", "matcher_weights", "area", "query_area", "crs", "seed", "device"),
    "university1652": ("root", "encoder", "device"),
}
"""For each benchmark that has its own job, the keys that it reads besides its own node."""


def run_job(config: DictConfig, output_directory: Path) -> None:
    """Call the function that `config.job` names."""
    get_method(config.job)(config, output_directory)


def find_unused_settings(config: DictConfig) -> dict[str, str]:
    """Return the keys that the job of `config` ignores, each with the phrase that ends its error message."""
    for name, used_keys in BENCHMARK_KEYS.items():
        if name in config:
            return {str(key): f"with benchmark={name}" for key in config if key not in (name, "job", *used_keys)}
    settings = read_settings(config)
    unused: dict[str, str] = {}
    if settings.flight_directories:
        unused |= dict.fromkeys(SIMULATION_KEYS, "on a real flight, whose frames are not simulated")
    elif settings.area:
        unused["generated_resolution_m"] = "with area; map_resolution_m coarsens a real map"
    else:
        unused["crs"] = "on the generated landscape"
    if not settings.flight_directories:
        unused["adjust"] = "on simulated frames, which are located alone"
    is_pipeline = [method.partition("+")[0].lower() == PIPELINE_METHOD for method in settings.methods]
    if not any(is_pipeline):
        unused |= dict.fromkeys(("encoder", "index", "cache", "map_accuracy_m"), "on baselines, which use no index")
        unused["adjust"] = "on baselines, which locate each frame alone"
    if all(is_pipeline):
        unused["baseline_frames"] = "without a baseline among the methods"
    return unused


def main() -> None:
    run_with_config("evaluate", run_job, find_unused_settings)
