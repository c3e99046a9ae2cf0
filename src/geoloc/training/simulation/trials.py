"""Runs trials on successive simulated maps in parallel, and caches their results so that a run can resume."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tqdm import tqdm

from geoloc.files import replace_atomically
from geoloc.index.reading import Index
from geoloc.runtime.embedder import Embedder
from geoloc.runtime.parallel import map_in_parallel
from geoloc.runtime.weights import read_weights
from geoloc.training.augmentation.pipeline import Augmentation
from geoloc.training.data.split import WeightedSites
from geoloc.training.simulation.maps import SimulatedMap, SimulatedTrial

CACHE_NAME = "trial_cache"
"""The subdirectory of a run that holds the results of finished maps, until the job ends."""
MAP_SIDE_RANGE = (3, 11)
"""The range of a map's side, in sites. A small map has few hard negatives, so it understates false matches."""
TRIALS_PER_SIDE = 40

type TrialProcessor[Item] = Callable[[Index, Embedder, SimulatedTrial, np.random.Generator], Iterable[Item]]
"""Returns the results of one trial. Several threads call it at once."""


@dataclass(frozen=True)
class TrialCache[Item]:
    """Where and how the results of each map are stored."""

    directory: Path
    key: str
    """Describes the settings and weights on which the results depend, other than the encoder."""
    write_items: Callable[[Path, list[Item]], None]
    read_items: Callable[[Path], list[Item]]


@dataclass(frozen=True)
class TrialRunner:
    """Simulates trials on maps of `sites`. The results depend on `seed`, and not on the number of cores."""

    sites: WeightedSites
    augmentation: Augmentation
    encoder: Path
    off_map_fraction: float
    seed: tuple[int, ...]

    def run_trials[Item](
        self, count: int, process: TrialProcessor[Item], cache: TrialCache[Item], title: str
    ) -> list[Item]:
        """Return the concatenated results of `process` for `count` trials. Maps that `cache` holds are skipped."""
        items, encoder_digest = [], read_weights(self.encoder, "encoder").digest
        with tqdm(desc=title, total=count, unit="trial", disable=None) as bar:
            for map_index, (side, trial_count) in enumerate(self._plan_maps(count)):
                key = repr((cache.key, encoder_digest, self.seed, map_index, trial_count))
                path = cache.directory / hashlib.sha256(key.encode()).hexdigest()
                if not path.exists():
                    map_items = self._run_map(map_index, side, trial_count, process)
                    with replace_atomically(path) as temporary_path:
                        cache.write_items(temporary_path, map_items)
                items += cache.read_items(path)
                bar.update(trial_count)
        return items

    def _plan_maps(self, count: int) -> Iterator[tuple[int, int]]:
        """Yield the side and the trial count of each map, up to a total of `count` trials."""
        rng = np.random.default_rng([*self.seed, 0])
        while count > 0:
            side = int(rng.integers(*MAP_SIDE_RANGE, endpoint=True))
            yield side, min(count, TRIALS_PER_SIDE * side)
            count -= TRIALS_PER_SIDE * side

    def _run_map[Item](self, map_index: int, side: int, trial_count: int, process: TrialProcessor[Item]) -> list[Item]:
        rng = np.random.default_rng([*self.seed, 1, map_index])
        with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            simulated_map = SimulatedMap(self.sites, side, self.encoder, Path(directory), rng)
            process_trial = partial(process, simulated_map.index, Embedder(simulated_map.index.encoder_path))

            def run_trial(trial_rng: np.random.Generator) -> list[Item]:
                trial = simulated_map.simulate_trial(self.augmentation, self.off_map_fraction, trial_rng)
                return list(process_trial(trial, trial_rng))

            return list(chain.from_iterable(map_in_parallel(run_trial, rng.spawn(trial_count))))
