"""Execution of a build's blocks, on local threads or on a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from geoloc.errors import GeolocError
from geoloc.index.blocks import Block
from geoloc.runtime.extras import require_extra
from geoloc.runtime.parallel import call_with_thread_limit, map_on_pool
from geoloc.runtime.threads import get_thread_count

BlockRunner = Callable[[Callable[[Block], None], list[Block]], Iterable[object]]
"""Calls a function on each block, and yields once for each block that has finished."""
CONNECT_TIMEOUT_S = 10
MAX_CONCURRENT_BLOCKS = 3
"""One block is in the CNN, which uses every core, while the others are being read or saved."""


@contextmanager
def open_block_runner(scheduler: str | None) -> Iterator[BlockRunner]:
    """Yield a runner for the Dask scheduler at the address `scheduler`, or a local runner if that is `None`."""
    if scheduler is None:
        yield _run_locally
        return
    with require_extra("dask", "--scheduler"):
        from distributed import Client, as_completed
    try:
        client = Client(scheduler, timeout=CONNECT_TIMEOUT_S)
    except (OSError, ValueError) as error:
        raise GeolocError(f"no Dask scheduler answers at {scheduler}: {error}") from error
    with client:

        def run_on_cluster(function: Callable[[Block], None], blocks: list[Block]) -> Iterator[None]:
            # Dask reassigns the blocks of a worker that dies. The results are written to the shared file system.
            futures = client.map(partial(call_with_thread_limit, None, function), blocks, pure=False)
            return (future.result() for future in as_completed(futures))

        yield run_on_cluster


def _run_locally(function: Callable[[Block], None], blocks: list[Block]) -> Iterator[None]:
    pool = ThreadPoolExecutor(min(get_thread_count(), MAX_CONCURRENT_BLOCKS))
    return map_on_pool(pool, partial(call_with_thread_limit, get_thread_count(), function), blocks)
