"""Ordered parallel maps. The steps of one photo or block are too small to parallelise, so workers take whole items."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import Any

from geoloc.errors import GeolocError
from geoloc.runtime.forking import can_fork, set_forking_enabled
from geoloc.runtime.threads import get_thread_count, limit_threads, process_pool_limit

MAX_THREADS = 4
"""More worker threads mostly wait for the GIL, so further cores go to the CNN's own threads."""
MAX_PROCESSES = 8
"""This bounds memory use, because each process may hold a large photo."""
MAX_PENDING_ITEMS = 48
"""The number of items submitted ahead of the consumer, so that one slow item does not leave other cores idle."""

_inherited_function: Callable[[Any], Any]


def map_in_parallel[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield `function(item)` for each of `items`, in order, computed in parallel.

    The workers are forks if `can_fork` allows it, and threads otherwise. Forks inherit `function` and all the data that
    it refers to, such as an open index; only `items` and the results are pickled.
    """
    core_count = get_thread_count()
    worker_count = min(core_count, MAX_PROCESSES, len(items))
    if worker_count <= 1 or not can_fork():
        return map_in_threads(function, items)
    function = partial(call_with_thread_limit, core_count // worker_count, function)
    pool = ProcessPoolExecutor(worker_count, multiprocessing.get_context("fork"), _initialise_worker, (function,))
    return map_on_pool(pool, _call_inherited_function, items)


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield `function(item)` for each of `items`, in order, computed in threads that divide the cores among them."""
    core_count = get_thread_count()
    worker_count = max(min(core_count, MAX_THREADS, len(items)), 1)
    function = partial(call_with_thread_limit, core_count // worker_count, function)
    return map(function, items) if worker_count == 1 else map_on_pool(ThreadPoolExecutor(worker_count), function, items)


def map_on_pool[Item, Result](
    pool: Executor, function: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items`, in order, and then shut `pool` down."""
    with process_pool_limit:
        try:
            yield from pool.map(function, items, buffersize=MAX_PENDING_ITEMS)
        except BrokenExecutor as error:
            raise GeolocError("a worker was killed, perhaps for lack of memory; --threads 1 uses none") from error
        finally:
            pool.shutdown(cancel_futures=True)


def call_with_thread_limit[Item, Result](threads: int | None, function: Callable[[Item], Result], item: Item) -> Result:
    """Return `function(item)`, computed with at most `threads` threads."""
    with limit_threads(threads):
        return function(item)


def call_interruptibly[Result](function: Callable[[], Result]) -> Result:
    """Return `function()`, computed in a spawned process that is killed if this one is interrupted.

    Python handles no signal while native code blocks. `function` and its result must be picklable.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _initialise_worker, (None,)) as pool:
        try:
            return pool.submit(function).result()
        except BrokenExecutor as error:
            raise GeolocError("the worker process was killed, perhaps for lack of memory") from error
        except KeyboardInterrupt:
            pool.kill_workers()
            raise


def _initialise_worker(function: Any) -> None:
    global _inherited_function
    _inherited_function = function
    set_forking_enabled(False)
    for name in {"SIGINT", "SIGHUP"} & signal.Signals.__members__.keys():  # Windows has no SIGHUP.
        signal.signal(signal.Signals[name], signal.SIG_IGN)  # The parent handles these.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A broken pool stops its remaining workers with SIGTERM.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call_inherited_function(item: Any) -> Any:
    return _inherited_function(item)
