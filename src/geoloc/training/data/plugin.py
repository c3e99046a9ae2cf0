"""Sites from a function in the user's own module."""

from collections.abc import Mapping
from typing import Any

from geoloc.errors import GeolocError
from geoloc.plugins import load_plugin
from geoloc.training.data.site import Site


def load_plugin_sites(function: str, arguments: Mapping[str, Any]) -> list[Site]:
    """Call `function`, given as `module:name`, with `arguments`, and return its sites."""
    sites = list(load_plugin(str(function))(**arguments) or ())
    if not sites or not all(isinstance(site, Site) for site in sites):
        raise GeolocError(f"{function} must return a list of geoloc.training.data.site.Site, with one or more")
    return sites
