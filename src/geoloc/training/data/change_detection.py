"""Sites from public change-detection datasets. Their labels are not used, and nothing is downloaded."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torchgeo import datasets

from geoloc.arrays import Image
from geoloc.errors import GeolocError
from geoloc.training.data.folder import dated_site, list_images, require_directory, require_one_size
from geoloc.training.data.site import Site

LEVIR_RESOLUTION_M = 0.5
XVIEW2_RESOLUTION_M = 0.5  # Nominal: it varies by scene.
S2LOOKING_RESOLUTION_M = 0.65  # Nominal: the middle of 0.5 to 0.8 m.
OSCD_RESOLUTION_M = 10.0
OSCD_BANDS = ("B04", "B03", "B02")
# Sentinel-2 gives reflectance. Each date is stretched between these percentiles, which clouds and water exceed.
OSCD_STRETCH_PERCENTILES = (2, 98)


def list_levir_cd_sites(root: str) -> list[Site]:
    """Return the sites of LEVIR-CD. It is a subset of LEVIR-CD+, so mixing them leaks validation sites."""
    directory = require_directory(root)
    _open_datasets("LEVIRCD", root, ["train"], "A/, B/ and label/")
    # TorchGeo pairs these files by their order, so one missing image would silently shift all later pairs.
    return _require_sites(_pair_by_name("levir_cd", directory / "A", directory / "B", LEVIR_RESOLUTION_M), root)


def list_levir_cd_plus_sites(root: str) -> list[Site]:
    """Return the sites of LEVIR-CD+, which contains LEVIR-CD."""
    sites = []
    for dataset in _open_datasets("LEVIRCDPlus", root, ["train", "test"], "LEVIR-CD+/train/ and LEVIR-CD+/test/"):
        directory = Path(dataset.root, dataset.directory, dataset.split)
        sites += _pair_by_name(f"levir_cd_plus_{dataset.split}", directory / "A", directory / "B", LEVIR_RESOLUTION_M)
    return _require_sites(sites, root)


def list_xview2_sites(root: str) -> list[Site]:
    """Return xView2's pairs before and after each disaster, named like `xview2_midwest-flooding_00000001`."""
    sites = []
    for dataset in _open_datasets("xBD", root, ["train", "test"], "train/ and test/, each with images/ and targets/"):
        for files in dataset.files:
            before, after = Path(files["image1"]), Path(files["image2"])
            name = f"xview2_{before.stem.removesuffix('_pre_disaster')}"
            sites.append(_make_pair_site(name, before, after, XVIEW2_RESOLUTION_M))
    return _require_sites(sites, root)


def list_oscd_sites(root: str) -> list[Site]:
    """Return OSCD's cities, from Sentinel-2's red, green and blue bands."""
    layout = "the three 'Onera Satellite Change Detection dataset' directories, with 13 bands for each date"
    sites = []
    for dataset in _open_datasets("OSCD", root, ["train", "test"], layout, bands=OSCD_BANDS):
        for index, files in enumerate(dataset.files):
            name = f"oscd_{files['region']}"
            paths = [Path(path) for path in files["images1"] + files["images2"]]
            for path, band in zip(paths, 2 * OSCD_BANDS, strict=True):
                if not path.stem.endswith(band):  # TorchGeo picks bands by their order.
                    raise GeolocError(f"{path.parent} lacks some of its 13 bands; unpack the dataset again")
            require_one_size(name, paths)
            sites.append(Site(name, OSCD_RESOLUTION_M, partial(_load_oscd, dataset, index)))
    return _require_sites(sites, root)


def list_s2looking_sites(root: str) -> list[Site]:
    """Return the sites of those splits of S2Looking that exist under `root`."""
    sites = []
    for directory in (require_directory(root) / split for split in ("train", "val", "test")):
        if directory.is_dir():
            prefix = f"s2looking_{directory.name}"
            sites += _pair_by_name(prefix, directory / "Image1", directory / "Image2", S2LOOKING_RESOLUTION_M)
    if not sites:
        raise GeolocError(f"{root} is not S2Looking; name the directory that holds train/Image1/ and train/Image2/")
    return sites


def _open_datasets(name: str, root: str, splits: Sequence[str], layout: str, **options: Any) -> list[Any]:
    """Return TorchGeo's dataset `name` for each of `splits`. `layout` describes `root` in the error message."""
    try:
        return [getattr(datasets, name)(require_directory(root).absolute(), split, **options) for split in splits]
    except (OSError, IndexError) as error:  # OSCD raises IndexError for a missing band.
        raise GeolocError(f"{root} is not a complete {name} dataset; name the directory that holds {layout}") from error


def _pair_by_name(prefix: str, before: Path, after: Path, resolution_m: float) -> list[Site]:
    names = sorted({path.name for directory in (before, after) for path in list_images(require_directory(directory))})
    return [_make_pair_site(f"{prefix}_{Path(name).stem}", before / name, after / name, resolution_m) for name in names]


def _make_pair_site(name: str, before: Path, after: Path, resolution_m: float) -> Site:
    for present, counterpart in ((before, after), (after, before)):
        if not counterpart.exists():
            raise GeolocError(f"{present} is unpaired: {counterpart} is missing; restore that or remove this")
    return dated_site(name, [before, after], resolution_m)


def _require_sites(sites: Iterable[Site], root: str) -> list[Site]:
    """Return `sites` sorted by name, or raise if there are none."""
    if ordered := sorted(sites, key=lambda site: site.name):
        return ordered
    raise GeolocError(f"{root} has the dataset's directories but no images; unpack the dataset there")


def _load_oscd(dataset: Any, index: int) -> list[Image]:
    dates = dataset[index]["image"].permute(0, 2, 3, 1).numpy()
    return [np.interp(date, np.percentile(date, OSCD_STRETCH_PERCENTILES), (0, 255)).astype(np.uint8) for date in dates]
