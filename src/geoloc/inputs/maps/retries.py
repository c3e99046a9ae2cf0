"""Retries of the requests that GDAL makes to a map service."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from geoloc.errors import GeolocError, get_root_cause

MAX_RETRY_AFTER_S = 900
"""The longest total time that one request waits at the server's demand."""
MIN_RETRY_AFTER_S = 1
"""A `Retry-After` of 0, or a date in the past, must not cause a busy loop."""


def call_with_retries[Result](request: Callable[[], Result], retry_delays_s: Sequence[float]) -> Result:
    """Return `request()`. After a GDAL error, retry after the server's `Retry-After`, or else `retry_delays_s`."""
    remaining_delays_s, total_wait_s = list(retry_delays_s), 0.0
    while True:
        try:
            with _record_retry_after() as demanded_delays_s:
                return request()
        except (RasterioError, CPLE_BaseError) as error:
            if demanded_delays_s:
                delay_s = max(*demanded_delays_s, MIN_RETRY_AFTER_S)
                if (total_wait_s := total_wait_s + delay_s) > MAX_RETRY_AFTER_S:
                    raise GeolocError(
                        f"the source asks for a wait of {total_wait_s:,.0f} s (Retry-After), and the limit is "
                        f"{MAX_RETRY_AFTER_S} s, so no map was written; try later"
                    ) from error
                logging.getLogger(__name__).warning("the source asks for a wait of %.0f s", delay_s)
            elif remaining_delays_s:
                delay_s = remaining_delays_s.pop(0)
            else:
                raise GeolocError(
                    f"the source failed {len(retry_delays_s) + 1} times, so no map was written; "
                    f"check its address, or try later ({get_root_cause(error)[:400]})"
                ) from error
            time.sleep(delay_s)


class _RetryAfterHandler(logging.Handler):
    """Collects the delay of each `Retry-After` header in GDAL's debug log."""

    def __init__(self) -> None:
        super().__init__()
        self.delays_s: list[float] = []

    def emit(self, record: logging.LogRecord) -> None:
        if match := re.search(r"HEADER_IN: Retry-After:(.+)", record.getMessage(), re.IGNORECASE):
            value = match[1].strip()
            with suppress(ValueError):  # A malformed header counts as absent.
                self.delays_s.append(
                    int(value) if value.isdecimal() else parsedate_to_datetime(value).timestamp() - time.time()
                )


@contextmanager
def _record_retry_after() -> Iterator[list[float]]:
    """Yield a list that receives the `Retry-After` delays of the responses inside the block."""
    # GDAL exposes response headers only in curl's debug log.
    logger, handler = logging.getLogger("rasterio"), _RetryAfterHandler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    try:
        with rasterio.Env(CPL_DEBUG="ON", CPL_CURL_VERBOSE="YES"):
            yield handler.delays_s
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
