"""The interface of all matchers, and the function that opens one by name."""

from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Protocol

from geoloc.arrays import Image, Mask, Points
from geoloc.errors import GeolocError
from geoloc.matching.names import ADAPTERS, MATCHERS
from geoloc.plugins import is_import_path, load_plugin
from geoloc.runtime.extras import require_extra


@dataclass(frozen=True)
class MaskedImage:
    """An image, with a mask of the pixels that have data."""

    image: Image
    mask: Mask


@dataclass(frozen=True)
class Matches:
    """Corresponding points, row by row, in each image's own pixels. The first pixel's centre is (0, 0)."""

    in_view: Points
    in_map: Points


class Matcher(Protocol):
    """Finds correspondences between a rectified view and the patch of the map under it."""

    view_px: int
    """The view area, in pixels, at which the matcher works best."""

    def match(self, view: MaskedImage, patch: MaskedImage) -> Matches: ...


def open_matcher(name: str, weights: Path | None, device: str = "auto") -> Matcher:
    """Return the adapter called `name`, or the plug-in that has `name` as its import path."""
    if name not in ADAPTERS and not is_import_path(name):
        raise GeolocError(f"there is no matcher called {name}; choose from {', '.join(MATCHERS)}")
    if weights is not None and not weights.exists():
        raise GeolocError(f"{weights} does not exist; name the weights of {name}")
    if name not in ADAPTERS:
        matcher = load_plugin(name)(weights, device)
        if not (hasattr(matcher, "match") and hasattr(matcher, "view_px")):
            raise GeolocError(f"{name} is not a matcher; give it a match(view, patch) method and a view_px")
        return matcher
    with require_extra("superglue" if name == "superglue" else "matchers", f"the {name} matcher"):
        return resolve_name(ADAPTERS[name])(weights, device)
