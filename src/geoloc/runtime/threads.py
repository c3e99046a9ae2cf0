"""Thread limits.

Idle threads of OpenMP, OpenBLAS and OpenCV spin, which makes locating many times slower beside other work. These pools
are therefore limited to one thread while geoloc runs, and the cores go to parallel maps or to ONNX Runtime, whose idle
threads sleep.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import lru_cache

import cv2
from threadpoolctl import OpenBLASController, ThreadpoolController

from geoloc.errors import GeolocError

_limit: ContextVar[int | None] = ContextVar("threads", default=None)


def get_thread_count(threads: int | None = None) -> int:
    """Return the number of threads to use: the smaller of `threads` and the current limit.

    If neither is set, it is `OMP_NUM_THREADS` or the number of cores. It never exceeds the number of cores.
    """
    if threads is not None and not (isinstance(threads, int) and threads >= 1):
        raise GeolocError(f"threads is {threads!r}; give an integer of 1 or more")
    core_count = os.process_cpu_count() or 1
    limits = [limit for limit in (threads, _limit.get()) if limit]
    variable = os.environ.get("OMP_NUM_THREADS", "")
    return min(core_count, *limits or [int(variable) if variable.isdecimal() and int(variable) else core_count])


@contextmanager
def limit_threads(threads: int | None = None) -> Iterator[None]:
    """Limit the calling thread's work inside the block to `threads` threads, and then restore every setting."""
    token = _limit.set(get_thread_count(threads))
    if torch := sys.modules.get("torch"):
        torch.get_num_threads()  # Its first call in a thread would undo the limit below.
    try:
        with process_pool_limit, _find_native_pools(len(sys.modules))[0].limit(limits=1):
            yield
    finally:
        _limit.reset(token)


@lru_cache(1)
def _find_native_pools(module_count: int) -> tuple[ThreadpoolController, ThreadpoolController]:
    """Return controllers for the native pools whose limit is per thread, and for those whose limit is per process.

    `module_count` is only a cache key, because an import may load more libraries.
    """
    controller = ThreadpoolController()
    return controller.select(user_api="openmp"), controller.select(threading_layer="pthreads")


class _ProcessPoolLimit:
    """Limits the process-wide pools to one thread, from the first entry by any thread to the last exit."""

    def __init__(self) -> None:
        self._lock, self._holder_count, self._restore_stack = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._holder_count:
                self._restore_stack.enter_context(_find_native_pools(len(sys.modules))[1].limit(limits=1))
                OpenBLASController.clear_controlling_thread()  # Otherwise no other thread could restore the limit.
                self._restore_stack.callback(cv2.setNumThreads, cv2.getNumThreads())
                cv2.setNumThreads(1)
            self._holder_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holder_count -= 1
            if not self._holder_count:
                self._restore_stack.close()


process_pool_limit = _ProcessPoolLimit()
