"""Sites from plain image files: a directory per site, with an aligned image per date."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import PIL.Image

from geoloc.arrays import Image
from geoloc.errors import GeolocError
from geoloc.training.data.site import Site

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp"}
# Converting these to RGB would clip them to white.
_HIGH_BIT_DEPTH_MODES = ("I", "F")


def folder_sites(root: str, resolution_m: float) -> list[Site]:
    """Return a site for each `ROOT/SITE/`, named after the directory, with its dates in the order of their names."""
    if not 0 < resolution_m < math.inf:
        raise GeolocError(f"resolution_m is {resolution_m}; give the size of a pixel of {root} in metres, above 0")
    directories = [path for path in _list_visible(require_directory(root)) if path.is_dir()]
    if not directories:
        raise GeolocError(f"{root} holds no site directories; lay it out as SITE/DATE.jpg, or use data=maps for maps")
    if empty := next((directory for directory in directories if not list_images(directory)), None):
        raise GeolocError(f"{empty} holds no images; give each site one image per date, or move this directory away")
    return [dated_site(directory.name, list_images(directory), resolution_m) for directory in directories]


def dated_site(name: str, dates: Sequence[Path], resolution_m: float) -> Site:
    """Return a site with one image file for each of `dates`, after checking their sizes and bit depths."""
    require_one_size(name, dates)
    for path in dates:
        with _open_image(path) as image:
            if image.mode.startswith(_HIGH_BIT_DEPTH_MODES):
                raise GeolocError(f"{path} has more than 8 bits a band; save it with 8, or use data=maps for maps")
    return Site(name, resolution_m, partial(_load_dates, tuple(path.absolute() for path in dates)))


def require_one_size(name: str, paths: Sequence[Path]) -> None:
    """Raise unless the images at `paths`, which belong to the site `name`, have equal sizes."""
    sizes = {}
    for path in paths:
        with _open_image(path) as image:
            sizes[image.size] = path
    if len(sizes) > 1:
        description = ", ".join(f"{path} is {width} × {height}" for (width, height), path in sizes.items())
        raise GeolocError(f"the dates of {name} differ in size ({description}); resample them onto the same pixels")


def require_directory(path: str | Path) -> Path:
    directory = Path(str(path)).expanduser()  # Hydra parses a name such as 2020 as a number.
    if not directory.is_dir():
        raise GeolocError(f"{path} is not a directory; check the path to the training data")
    return directory


def list_images(directory: Path) -> list[Path]:
    return [path for path in _list_visible(directory) if path.suffix.lower() in IMAGE_SUFFIXES]


def _list_visible(directory: Path) -> list[Path]:
    """Return the sorted entries of `directory`, except hidden ones and macOS archive metadata."""
    return sorted(path for path in directory.iterdir() if not path.name.startswith((".", "__MACOSX")))


@contextmanager
def _open_image(path: Path) -> Iterator[PIL.Image.Image]:
    try:
        with PIL.Image.open(path) as image:
            yield image
    except (OSError, PIL.Image.DecompressionBombError) as error:
        raise GeolocError(f"{path} cannot be read as an image ({error}); replace or remove it") from error


def _load_dates(dates: Sequence[Path]) -> list[Image]:
    images = []
    for path in dates:
        with _open_image(path) as image:
            images.append(np.array(image.convert("RGB")))
    return images
