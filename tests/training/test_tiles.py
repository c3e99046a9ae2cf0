"""The pyramid of tiles, and the streaming of shards."""

from collections import Counter

import numpy as np
import pytest
import torch
from hydra import compose, initialize_config_dir

from geoloc.cli.hydra_app import CONFIG_DIRECTORY
from geoloc.training.factories import make_data_module
from geoloc.training.pairs.store import LoadedSite, TileStore, cut_pyramid


def make_site(index, side_px, resolution_m=1.0):
    """Return a uniform site of two dates, whose grey level is 10 * (index + 1)."""
    return LoadedSite(index, resolution_m, np.full((2, side_px, side_px, 3), 10 * (index + 1), np.uint8))


def make_data(*overrides):
    small = (
        "data.count=7",
        "+data.sources.generated.sites.size_px=64",
        "loader.batch_size=6",
        "loader.steps_per_epoch=2",
    )
    with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        return make_data_module(compose("train", [*small, *overrides]))


@pytest.mark.parametrize(("max_resolution_m", "expected"), [(1.9, {1: 25}), (4, {1: 25, 2.5: 9, 6.25: 1})])
def test_pyramid_halves_sites_up_to_max_resolution(max_resolution_m, expected):
    assert Counter(tile.weight for tile in cut_pyramid([make_site(0, 256)], 64, max_resolution_m)) == expected


def test_pyramid_joins_small_sites_in_fours():
    tiles = cut_pyramid([make_site(index, 64) for index in range(5)], 64, 2)
    assert len(tiles) == 6
    assert tiles[-1].dates[0, ::32, ::32, 0].tolist() == [[10, 20], [30, 40]]


def test_pyramid_omits_tiles_with_no_data():
    sites = [make_site(index, 64) for index in range(2)]
    sites[0].dates[1, :16] = 0
    assert [tile.site_index for tile in cut_pyramid(sites, 64, 1)] == [1]


def test_store_pads_small_tiles_and_repeats_no_site():
    store = TileStore(cut_pyramid([make_site(0, 200), make_site(1, 20)], 64, 1), 64, torch.device("cpu"))
    assert (store.images[-1] == 20).all()
    assert sorted(store.site_indices[store.draw_tiles(2, np.random.default_rng(0))]) == [0, 1]


def test_batches_depend_only_on_the_seed():
    first, repeated, other = (next(make_data(f"seed={seed}").generate_batches()) for seed in (0, 0, 1))
    assert all(map(torch.equal, first, repeated, strict=True))
    assert not torch.equal(first.anchor, other.anchor)


def test_shards_respect_memory_gb_and_cover_all_sites():
    shards, resumed_shards = (make_data("loader.memory_gb=0.00025", "loader.workers=1")._shards for _ in range(2))
    stores = [shards.load_store(epoch, torch.device("cpu")) for epoch in range(6)]
    site_sets = [set(store.site_indices) for store in stores]
    assert {len(sites) for sites in site_sets} == {3}
    assert set.union(*site_sets) == set(range(6))
    assert torch.equal(resumed_shards.load_store(4, torch.device("cpu")).images, stores[4].images)


def test_data_that_fits_in_memory_is_loaded_once():
    shards = make_data()._shards
    assert shards.load_store(0, torch.device("cpu")) is shards.load_store(1, torch.device("cpu"))
