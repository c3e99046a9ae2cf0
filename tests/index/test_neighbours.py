import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import faiss
import numpy as np
import pytest

from geoloc import GeolocError
from geoloc.index import neighbours
from geoloc.index.level import Window
from geoloc.index.reading import Index

STORED = Path(__file__).parents[1] / "stored/format-1/index"


def test_exact_search_ranks_by_inner_product():
    queries, vectors = np.eye(2), np.array([[0.1, 0.9], [0.8, 0.2]])
    assert neighbours.search_exact_neighbours(queries, vectors, 3).tolist() == [[1, 0, -1], [0, 1, -1]]
    assert neighbours.search_exact_neighbours(queries, vectors[:0], 1).tolist() == [[-1], [-1]]


@pytest.fixture
def gpu_indexes(monkeypatch):
    """Simulate two GPUs and their limits on the CPU, and yield the list of the indexes that are created."""
    created, searching = [], []

    class FakeGpuIndex:
        def __init__(self, resources, dimensions, config):
            self.resources, self.device, self.flat = resources, config.device, faiss.IndexFlatIP(dimensions)
            self.add = self.flat.add
            created.append(self)

        def search(self, queries, count):
            searching.append(self)
            time.sleep(0.005)
            assert len(searching) == 1
            assert count <= 2048
            return searching.pop().flat.search(queries, count)

    fakes = {"GpuIndexFlatIP": FakeGpuIndex, "GpuIndexFlatConfig": SimpleNamespace, "StandardGpuResources": object}
    for name, value in (fakes | {"get_num_gpus": lambda: 2}).items():
        monkeypatch.setattr(faiss, name, value, raising=False)
    neighbours._get_gpu_resources.cache_clear()
    yield created
    neighbours._get_gpu_resources.cache_clear()


def test_gpu_search_uses_named_gpu_and_serialises_threads(gpu_indexes):
    def retrieves_own_cells(level):
        cells = level.read_cells(Window(0, 0, 40, 4))
        return (level.find_nearest_cells(cells.valid_vectors, 3000, 1)[:, 0] == cells.positions).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(retrieves_own_cells, Index(STORED, True, "cuda:1").levels * 2))
    assert {(index.device, index.resources) for index in gpu_indexes} == {(1, gpu_indexes[0].resources)}


def test_gpu_search_rejects_missing_gpu(gpu_indexes):
    with pytest.raises(GeolocError, match="no GPU 2"):
        Index(STORED, True, "cuda:2")
