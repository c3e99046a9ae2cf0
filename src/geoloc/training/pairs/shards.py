"""Loading sites into tile stores: all of them once if they fit in memory, and otherwise a new shard each epoch."""

from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch

from geoloc.errors import GeolocError
from geoloc.training.data.split import WeightedSites
from geoloc.training.pairs.sampling import PairGeometry
from geoloc.training.pairs.store import LoadedSite, Tile, TileStore, cut_pyramid

MIN_TILE_PX = 256
STORE_OVERHEAD = 2
"""The size of a store over that of its decoded sites: overlaps, padding and coarser levels."""


class ShardLoader:
    """Supplies each epoch's store, of at most about `max_bytes`. The next shard is decoded in the background."""

    def __init__(
        self, sites: WeightedSites, geometry: PairGeometry, max_bytes: float, thread_count: int, seed: tuple[int, ...]
    ) -> None:
        self._sites, self._geometry, self._seed = sites, geometry, seed
        self._max_bytes, self._thread_count = max_bytes, thread_count
        self._side_px = max(MIN_TILE_PX, geometry.positive_px)
        self._complete_store: TileStore | None = None
        self._prefetched: dict[int, Future[tuple[list[Tile], bool]]] = {}

    def load_store(self, epoch: int, device: torch.device) -> TileStore:
        if self._complete_store:
            return self._complete_store
        prefetched = self._prefetched.pop(epoch, None)
        tiles, is_complete = prefetched.result() if prefetched else self._cut_shard(epoch)
        store = TileStore(tiles, self._side_px, device)
        if is_complete:
            self._complete_store = store
        else:
            executor = ThreadPoolExecutor(1)
            self._prefetched = {epoch + 1: executor.submit(self._cut_shard, epoch + 1)}
            executor.shutdown(wait=False)
        return store

    def _cut_shard(self, epoch: int) -> tuple[list[Tile], bool]:
        """Return the tiles of a random subset of the sites, and whether that subset is all of them."""
        loaded = self._load_sites(epoch)
        by_source = defaultdict(list)
        for site in sorted(loaded, key=lambda site: site.site_index):
            by_source[self._sites.source_names[site.site_index]].append(site)
        tiles = []
        for name, sites in by_source.items():
            source_tiles = cut_pyramid(sites, self._side_px, self._geometry.max_resolution_m)
            total_weight = sum(tile.weight for tile in source_tiles) / self._sites.source_weights[name]
            tiles += [replace(tile, weight=tile.weight / total_weight) for tile in source_tiles]
        if not tiles:
            raise GeolocError("every training site has black no-data pixels throughout; give imagery without them")
        return tiles, len(loaded) == len(self._sites.sites)

    def _load_sites(self, epoch: int) -> list[LoadedSite]:
        order = np.random.default_rng([*self._seed, epoch]).permutation(len(self._sites.sites)).tolist()
        loaded, byte_count = [], 0
        with ThreadPoolExecutor(self._thread_count) as executor:
            for site in executor.map(self._load_site, order, buffersize=2 * self._thread_count):
                loaded.append(site)
                byte_count += STORE_OVERHEAD * site.dates.nbytes
                if byte_count > self._max_bytes:
                    break
        return loaded

    def _load_site(self, site_index: int) -> LoadedSite:
        site = self._sites.sites[site_index]
        return LoadedSite(site_index, site.resolution_m, np.stack(site.load()))
