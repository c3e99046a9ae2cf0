import pickle
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import rasterio
from hydra.utils import instantiate
from omegaconf import OmegaConf
from rasterio.windows import Window

from geoloc.errors import GeolocError
from geoloc.synthetic.landscape import Landscape
from geoloc.training.data import change_detection as public
from geoloc.training.data.folder import folder_sites
from geoloc.training.data.generated import generate_sites
from geoloc.training.data.maps import map_sites

CONFIGS = Path(__file__).parents[2] / "conf" / "data"
BEFORE, AFTER = (200, 100, 50), (10, 20, 30)
OSCD = "Onera Satellite Change Detection dataset - "
OSCD_BANDS = ["B01", "B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B09", "B10", "B11", "B12"]


def save_image(path, color=BEFORE, size=(12, 8), mode="RGB"):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.new(mode, size, color).save(path)


def save_pair(directory, name, before="A", after="B"):
    save_image(directory / before / name, BEFORE)
    save_image(directory / after / name, AFTER)
    save_image(directory / "label" / name, 0, mode="L")


def write_levir_cd(root):
    for split in ("train", "val", "test"):
        save_pair(root, f"{split}_1.png")


def write_levir_cd_plus(root):
    for split in ("train", "test"):
        save_pair(root / "LEVIR-CD+" / split, f"{split}_1.png")


def write_s2looking(root):
    for split in ("train", "val", "test"):
        save_pair(root / split, "1.png", "Image1", "Image2")


def write_xview2(root):
    for index, split in enumerate(("train", "test")):
        for date, color in (("pre", BEFORE), ("post", AFTER)):
            stem = f"socal-fire_0000000{index}_{date}_disaster"
            save_image(root / split / "images" / f"{stem}.png", color)
            save_image(root / split / "targets" / f"{stem}_target.png", 0, mode="L")


def write_oscd(root):
    for split, city in (("Train", "paris"), ("Test", "rio")):
        save_image(root / f"{OSCD}{split} Labels" / city / "cm" / "cm.png", 0, mode="L")
        directory = root / f"{OSCD}Images" / city
        for band in OSCD_BANDS:
            for date in (1, 2):
                level = {"B04": 3000, "B03": 2000, "B02": 1000}.get(band, 9000)
                save_image(directory / f"imgs_{date}_rect" / f"{band}.tif", level, mode="I;16")
        (directory / "dates.txt").write_text("date_1: 20161130\ndate_2: 20171107\n")


def write_folder(root):
    save_image(root / "Zürich (1)" / "2018.png", BEFORE)
    save_image(root / "Zürich (1)" / "2020.PNG", (*AFTER, 255), mode="RGBA")
    for hidden_name in (".ipynb_checkpoints/2018.png", "Zürich (1)/._2018.png"):
        save_image(root / hidden_name)
    (root / "Zürich (1)" / "notes.txt").write_text("two dates")


def write_change_detection(root):
    write_s2looking(root / "S2Looking")
    write_levir_cd_plus(root)
    write_xview2(root / "xView2")


def load_configured_sites(name, **overrides):
    config = OmegaConf.create({"data": OmegaConf.merge(OmegaConf.load(CONFIGS / f"{name}.yaml"), overrides)})
    sites = [site for source in config.data.sources.values() for site in instantiate(source.sites)]
    return pickle.loads(pickle.dumps(sites))


@pytest.mark.parametrize(
    ("layout", "count"),
    [
        (write_folder, 1),
        (write_levir_cd, 3),
        (write_levir_cd_plus, 2),
        (write_s2looking, 3),
        (write_xview2, 2),
        (write_change_detection, 7),
    ],
)
def test_each_config_reads_its_layout_as_dated_rgb(tmp_path, layout, count):
    layout(tmp_path)
    sites = load_configured_sites(layout.__name__.removeprefix("write_"), root=str(tmp_path), resolution_m=0.6)
    assert len({site.name for site in sites}) == len(sites) == count
    for site in sites:
        assert [(date.shape, date.dtype, tuple(date[0, 0])) for date in site.load()] == [
            ((8, 12, 3), np.uint8, color) for color in (BEFORE, AFTER)
        ]


def test_oscd_gives_its_visible_bands_as_bytes(tmp_path):
    write_oscd(tmp_path)
    sites = load_configured_sites("oscd", root=str(tmp_path))
    assert [(site.name, site.resolution_m) for site in sites] == [("oscd_paris", 10), ("oscd_rio", 10)]
    assert [(date.dtype, tuple(date[0, 0])) for date in sites[0].load()] == [(np.uint8, (255, 127, 0))] * 2


@pytest.mark.parametrize(
    ("layout", "missing", "message"),
    [
        (write_levir_cd, "B/train_1.png", "A/train_1.png is unpaired"),
        (write_levir_cd_plus, "LEVIR-CD+/test/A/test_1.png", "B/test_1.png is unpaired"),
        (write_s2looking, "val/Image2/1.png", "Image1/1.png is unpaired"),
        (write_xview2, "train/images/socal-fire_00000000_pre_disaster.png", "post_disaster.png is unpaired"),
        (write_oscd, f"{OSCD}Images/rio/imgs_2_rect/B02.tif", "13 bands"),
    ],
)
def test_dataset_reports_missing_file_before_loading(tmp_path, layout, missing, message):
    layout(tmp_path)
    (tmp_path / missing).unlink()
    with pytest.raises(GeolocError, match=message):
        getattr(public, f"{layout.__name__.replace('write', 'list')}_sites")(str(tmp_path))


@pytest.mark.parametrize("name", ["levir_cd", "levir_cd_plus", "xview2", "oscd", "s2looking"])
@pytest.mark.parametrize("subdirectory", ["", "misspelt"])
def test_dataset_error_names_invalid_root(tmp_path, name, subdirectory):
    with pytest.raises(GeolocError, match=tmp_path.name):
        getattr(public, f"list_{name}_sites")(str(tmp_path / subdirectory))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: save_image(path, size=(9, 8)), "differ in size"),
        (lambda path: save_image(path, 4000, mode="I;16"), "more than 8 bits"),
        (lambda path: path.write_text("no image"), "2020.png cannot be read"),
    ],
)
def test_folder_sites_rejects_incompatible_date(tmp_path, corrupt, message):
    save_image(tmp_path / "site" / "2018.png")
    corrupt(tmp_path / "site" / "2020.png")
    with pytest.raises(GeolocError, match=message):
        folder_sites(str(tmp_path), 0.6)


def test_maps_are_cut_into_aligned_squares_that_every_date_covers(tmp_path):
    landscape = Landscape()
    grid = landscape.grid(140, 100, 1)
    first = landscape.write_map(tmp_path / "first.tif", grid)
    second = landscape.write_map(tmp_path / "second.tif", grid.window(-31, -17, 600, 130).at_resolution(0.5))
    with rasterio.open(second, "r+") as file:
        file.write_mask(np.full(file.shape, 255, np.uint8))
        file.write_mask(np.zeros((8, 8), np.uint8), window=Window(180, 70, 8, 8))  # In row 0 and column 1.
    sites = load_configured_sites("maps", dates=[str(first), str(second)], resolution_m=None, size_px=40)
    assert [site.name for site in sites] == [f"first_00{r}_00{c}" for r, c in [(0, 0), (0, 2), (1, 0), (1, 1), (1, 2)]]
    for site in sites:
        assert site.resolution_m == pytest.approx(1, abs=0.01)
        assert np.corrcoef([date[..., 1].ravel() for date in site.load()])[0, 1] > 0.85


def test_map_sites_rejects_disjoint_maps(tmp_path):
    landscape = Landscape()
    grid = landscape.grid(100, 100, 1)
    paths = [str(landscape.write_map(tmp_path / f"{x}.tif", grid.window(x, 0, 100, 100))) for x in (0, 300)]
    with pytest.raises(GeolocError, match="maps of one area"):
        map_sites(paths, size_px=40)


def test_generated_sites_have_four_seasons_and_keep_their_ground_when_more_are_added():
    sites = load_configured_sites("generated")
    assert len({site.name for site in sites}) == len({site.load.args[1] for site in sites}) == 160
    dates = sites[2].load()
    assert np.shape(dates) == (4, 256, 256, 3)
    assert np.array_equal(dates, generate_sites(3)[2].load())
