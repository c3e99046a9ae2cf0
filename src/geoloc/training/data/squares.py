"""Sites cut from large aligned images that have no georeference."""

from functools import partial
from itertools import product

import numpy as np

from geoloc.arrays import Image
from geoloc.training.data.folder import dated_site, list_images, require_directory
from geoloc.training.data.site import Site


def cut_square_sites(root: str, resolution_m: float, size_px: int = 256) -> list[Site]:
    """Return the complete squares of `ROOT/DATE.jpg` as sites, named `ROOT_ROW_COLUMN`."""
    directory = require_directory(root)
    dates = np.stack(dated_site(directory.name, list_images(directory), resolution_m).load())
    sites = []
    for row, column in product(range(dates.shape[1] // size_px), range(dates.shape[2] // size_px)):
        square = dates[:, row * size_px : (row + 1) * size_px, column * size_px : (column + 1) * size_px]
        sites.append(Site(f"{directory.name}_{row:03d}_{column:03d}", resolution_m, partial(_copy_dates, square)))
    return sites


def _copy_dates(dates: Image) -> list[Image]:
    return [date.copy() for date in dates]
