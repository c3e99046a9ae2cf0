"""Nearest-neighbour search with FAISS. No other module imports FAISS, whose OpenMP runtime can clash with torch's."""

import math
import threading
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import faiss
import numpy as np
from faiss.contrib.ivf_tools import add_preassigned

from geoloc.arrays import Array
from geoloc.errors import GeolocError
from geoloc.files import open_atomically
from geoloc.index.checksums import DamagedIndexError, MappedFile
from geoloc.runtime.forking import set_forking_enabled

FAISS_FILE = "tiles.faiss"
CODE_BITS = 160
MAX_LISTS = 2048
"""With more inverted lists, assigning a cell to one would cost as much as embedding it."""
SAMPLES_PER_LIST = 24
KMEANS_ITERATIONS = 4
ASSIGNMENT_BATCH_SIZE = 128
"""The batch size at which the inner products with the centroids stay in the CPU's cache."""
MAX_GPU_NEIGHBOURS = 2048
_gpu_lock = threading.Lock()  # GPU indexes and their resources are not thread-safe.
_HASH_PERIOD = 1000.0  # A spectral hash with a period this long keeps just the sign of each random projection.


class NeighboursBuilder:
    """Builds an inverted file of binary codes, which scans as fast as fast-scan PQ and can be memory-mapped."""

    def __init__(self, sample: Array, cell_count: int) -> None:
        """Train on the vectors in `sample`, for a level of `cell_count` cells."""
        dimensions = sample.shape[1]
        list_count = max(1, min(round(1.5 * math.sqrt(cell_count)), MAX_LISTS, len(sample) // SAMPLES_PER_LIST))
        self._index = index = faiss.IndexIVFSpectralHash(
            faiss.IndexFlatIP(dimensions), dimensions, list_count, CODE_BITS, _HASH_PERIOD
        )
        index.cp.niter, index.cp.spherical = KMEANS_ITERATIONS, True
        index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = 1, SAMPLES_PER_LIST
        index.train(sample)
        self._centroids = _extract_centroids(index)

    def assign(self, vectors: Array) -> Array:
        """Return the inverted list index of each of `vectors`. It is thread-safe."""
        return _find_nearest_lists(vectors, self._centroids, 1).ravel()

    def add(self, vectors: Array, list_indices: Array, ids: Array) -> None:
        """Add `vectors` to the inverted lists `list_indices`, under the cell `ids`."""
        add_preassigned(self._index, vectors, list_indices, ids)

    def write(self, directory: Path) -> None:
        """Write the inverted file into `directory`."""
        # Through a Python file, since FAISS reports a full disk poorly and cannot open every path on Windows.
        write_errors: list[OSError] = []

        def write_chunk(chunk: bytes) -> None:
            try:
                file.write(chunk)
            except OSError as error:  # FAISS would print it, and raise a RuntimeError.
                write_errors.append(error)

        with open_atomically(directory / FAISS_FILE) as file:
            faiss.write_index(self._index, faiss.PyCallbackIOWriter(write_chunk))
            if write_errors:
                raise write_errors[0]


def _extract_centroids(index: faiss.IndexIVF) -> Array:
    """Return the centroids of `index` as columns."""
    # Selecting lists with NumPy takes a fraction of the time that FAISS's quantiser takes.
    return np.ascontiguousarray(index.quantizer.reconstruct_n(0, index.nlist).T)


def _find_nearest_lists(vectors: Array, centroids: Array, count: int) -> Array:
    """Return the indices of the `count` nearest `centroids` to each of `vectors`, nearest first."""
    count = min(count, centroids.shape[1])
    list_indices = np.empty((len(vectors), count), np.int64)
    for start in range(0, len(vectors), ASSIGNMENT_BATCH_SIZE):
        batch = np.s_[start : start + ASSIGNMENT_BATCH_SIZE]
        products = vectors[batch] @ centroids
        for rank in range(count):  # For a few lists, this takes a fifth of the time of `np.argpartition`.
            list_indices[batch, rank] = nearest = products.argmax(axis=1)
            products[np.arange(len(products)), nearest] = -np.inf
    return list_indices


class Neighbours:
    """An approximate search of the memory-mapped inverted file in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._file = MappedFile(directory / FAISS_FILE)  # Mapped here, as FAISS cannot open every path on Windows.
        data = self._file.data
        try:
            self._index = faiss.read_index(faiss.ZeroCopyIOReader(faiss.swig_ptr(data), data.size))
        except RuntimeError as error:
            raise DamagedIndexError(directory / FAISS_FILE) from error
        self._centroids = _extract_centroids(self._index)
        # The file ends with the codes and then the 8-byte ids of each inverted list.
        sizes = np.array([self._index.get_list_size(index) for index in range(self._index.nlist)])
        list_bytes = sizes * (self._index.code_size + 8)
        self._list_data = np.split(data[data.size - list_bytes.sum() :], list_bytes.cumsum()[:-1])
        self._is_list_unverified = np.full(len(sizes), bool(self._file.unverified))

    def search(self, queries: Array, count: int, probes: int) -> Array:
        """Return the ids of each query's `count` nearest cells in `probes` lists, sorted and padded with -1."""
        list_indices = _find_nearest_lists(queries, self._centroids, probes)
        for index in np.unique(list_indices[self._is_list_unverified[list_indices]]):
            self._file.verify(self._list_data[index])
            self._is_list_unverified[index] = False
        coarse_distances = np.zeros(list_indices.shape, np.float32)
        distances, ids = (
            np.empty((len(list_indices), count), np.float32),
            np.empty((len(list_indices), count), np.int64),
        )
        # The Python wrapper takes the count of probes from the index, which threads share.
        queries_pointer, *buffers = map(faiss.swig_ptr, (queries, list_indices, coarse_distances, distances, ids))
        settings = faiss.SearchParametersIVF(nprobe=list_indices.shape[1])
        self._index.search_preassigned_c(len(list_indices), queries_pointer, count, *buffers, False, settings)
        return ids


class GpuNeighbours:
    """An exact half-precision search of every cell, on a GPU."""

    def __init__(self, gpu: int, dimensions: int, batches: Iterable[tuple[Array, Array]]) -> None:
        if gpu >= faiss.get_num_gpus():
            raise GeolocError(f"FAISS finds no GPU {gpu}; leave out --gpu-search, or see docs/platforms.md")
        set_forking_enabled(False)
        config = faiss.GpuIndexFlatConfig()
        config.useFloat16, config.device = True, gpu
        ids = []
        with _gpu_lock:
            self._index = faiss.GpuIndexFlatIP(_get_gpu_resources(), dimensions, config)
            for vectors, batch_ids in batches:
                self._index.add(vectors)
                ids.append(batch_ids)
        self._ids = np.concatenate([*ids, [-1]])

    def search(self, queries: Array, count: int, probes: int) -> Array:
        """Return the ids as `Neighbours.search` does. `probes` is ignored."""
        with _gpu_lock:
            rows = self._index.search(queries, min(count, MAX_GPU_NEIGHBOURS))[1]
        return self._ids[np.pad(rows, [(0, 0), (0, count - rows.shape[1])], constant_values=-1)]


@cache
def _get_gpu_resources() -> faiss.StandardGpuResources:
    """Return the resources that all GPU indexes share, because each instance reserves its own scratch memory."""
    return faiss.StandardGpuResources()


def search_exact_neighbours(queries: Array, vectors: Array, count: int) -> Array:
    """Return the indices of each query's `count` nearest `vectors` by inner product, sorted and padded with -1."""
    if not len(vectors) or not len(queries):
        return np.full((len(queries), count), -1)
    return faiss.knn(queries, vectors, count, faiss.METRIC_INNER_PRODUCT)[1]
