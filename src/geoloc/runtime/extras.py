"""Errors that name the optional dependency group to install."""

from collections.abc import Iterator
from contextlib import contextmanager

from geoloc.errors import GeolocError


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Convert a `ModuleNotFoundError` in the block into an error that says that `purpose` needs `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        remedy = f'in the checkout, run pip install ".[{extra}]"'
        raise GeolocError(f"{purpose} needs {error.name}, from the {extra} extra; {remedy}") from error
