"""Loading of user-supplied classes and functions by import path."""

import re
from pkgutil import resolve_name
from typing import Any

from geoloc.errors import GeolocError


def is_import_path(name: str) -> bool:
    """Return whether `name` has the form `module:name`."""
    return re.fullmatch(r"[\w.]+:[\w.]+", name) is not None


def load_plugin(path: str) -> Any:
    """Import and return the class or function at the import path `path`, or raise `GeolocError`."""
    if not is_import_path(path):
        raise GeolocError(f"{path} is not an import path; write it as module:name, such as my_matcher:MyMatcher")
    try:
        plugin = resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise GeolocError(f"{path} cannot be imported ({error}); check the name, and that Python finds it") from error
    if not callable(plugin):
        raise GeolocError(f"{path} is neither a class nor a function; name one")
    return plugin
