import os
import subprocess
import sys
import threading

import cv2
import faiss
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from geoloc import GeolocError
from geoloc.runtime.parallel import map_in_parallel, map_in_threads
from geoloc.runtime.threads import get_thread_count, limit_threads

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores of a Linux machine"
)


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    before = cv2.getNumThreads()
    cv2.setNumThreads(2)
    with threadpool_limits(2):
        yield
    cv2.setNumThreads(before)


def get_native_pool_sizes():
    pools = [pool for pool in threadpool_info() if pool.get("threading_layer") != "disabled"]
    return {cv2.getNumThreads(), faiss.omp_get_max_threads(), *(pool["num_threads"] for pool in pools)}


def run_with_forking_enabled(program):
    imports = "import os, time; from geoloc.runtime.parallel import map_in_parallel; "
    imports += "from geoloc.runtime.forking import set_forking_enabled; set_forking_enabled(True); "
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    # The pipes close only when the last process that holds them has gone.
    command = [sys.executable, "-c", imports + program]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)


def test_using_threads_limits_native_pools_and_restores_them():
    with limit_threads():
        assert get_native_pool_sizes() == {1}
        assert get_thread_count() == 2
    assert get_native_pool_sizes() == {2}


def test_native_pools_are_restored_when_last_thread_exits():
    entered, leave = threading.Event(), threading.Event()

    def hold_limit():
        with limit_threads():
            entered.set()
            leave.wait()

    thread = threading.Thread(target=hold_limit)
    with limit_threads():
        thread.start()
        entered.wait()
    size_while_held = cv2.getNumThreads()
    leave.set()
    thread.join()
    assert (size_while_held, get_native_pool_sizes()) == (1, {2})


def test_thread_argument_overrides_variable_but_not_outer_limit(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (get_thread_count(), get_thread_count(2)) == (1, 2)
    with limit_threads(1), limit_threads(2):
        assert set(map_in_threads(lambda _: threading.get_ident(), range(4))) == {threading.get_ident()}


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2"])
def test_invalid_thread_limit_is_rejected(threads):
    with pytest.raises(GeolocError, match="an integer"):
        get_thread_count(threads)


def test_thread_map_is_ordered_and_limits_each_worker():
    results = map_in_threads(lambda item: (item, get_thread_count(), faiss.omp_get_max_threads()), range(100))
    assert list(results) == [(item, 1, 1) for item in range(100)]
    assert get_native_pool_sizes() == {2}


def test_process_map_uses_threads_unless_forking_is_enabled():
    assert set(map_in_parallel(lambda _: os.getpid(), range(4))) == {os.getpid()}


def test_consecutive_maps_fork_after_multithreaded_inference():
    program = """
import numpy as np
from geoloc.runtime.network import Network
from geoloc.runtime.weights import PRETRAINED_ENCODER, read_weights
network = Network(read_weights(PRETRAINED_ENCODER, "encoder"), "encoder", "cpu")
def embed(seed):
    image = np.random.default_rng(seed).integers(0, 255, (1, 3, 32, 32), np.uint8)
    return os.getpid(), network(image, np.ones((1, 1, 32, 32), bool))[0]
expected = [embed(seed)[1] for seed in range(4)]
for _ in range(2):
    pids, embeddings = zip(*map_in_parallel(embed, range(4)))
    assert os.getpid() not in pids
    np.testing.assert_allclose(embeddings, expected, atol=1e-5)
"""
    completed = run_with_forking_enabled(program)
    assert completed.returncode == 0, completed.stderr


def test_forked_workers_exit_with_parent():
    program = "pid = next(r := map_in_parallel(lambda s: time.sleep(s) or os.getpid(), [0, 600])); "
    assert run_with_forking_enabled(program + "os._exit(3 + (pid == os.getpid()))").returncode == 3


def test_killed_worker_raises_clear_error():
    assert (
        "GeolocError: a worker was killed" in run_with_forking_enabled("list(map_in_parallel(os._exit, [9, 9]))").stderr
    )
