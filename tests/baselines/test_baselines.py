"""Every baseline, on a generated map."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from geoloc.baselines import area as area_module
from geoloc.baselines import window_search
from geoloc.baselines.area import Area
from geoloc.baselines.registry import open_baseline
from geoloc.errors import GeolocError
from geoloc.frame import Frame, Telemetry
from geoloc.geometry.homography import UNIT_CENTRE, UNIT_CORNERS, apply

MAX_ERRORS_M = {"sift": 0.5, "akaze": 0.5, "dt_nndr": 0.5, "ncc": 2, "ms_fpm": 2, "im_tl": 6, "sliding_window": 20}
"""For im_tl, which searches this map at 1 m/px, it is the method's 6 px."""
EAST_M, NORTH_M = 35, -22


@pytest.fixture(scope="module")
def map_data(landscape):
    grid = landscape.grid(250, 190, 0.5)
    image, mask = landscape.reader("summer")(grid)
    mask = mask.copy()
    mask[:, :40] = False
    return image * mask[..., None], mask, grid


@pytest.fixture(scope="module")
def frame(photograph):
    """A frame whose heading and height have small errors, as real telemetry does."""
    frame, _ = photograph(EAST_M, NORTH_M, heading_deg=130, height_m=75, season="summer")
    return replace(frame, telemetry=replace(frame.telemetry, heading_deg=134, height_m=78))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Reduce the block and window sizes, so that their borders cross the frame."""
    monkeypatch.setattr(area_module, "BLOCK_PX", 256)
    monkeypatch.setattr(window_search, "WINDOW_PX", 320)
    monkeypatch.setattr(window_search, "STRIDE_PX", 160)


def compute_error_m(placement):
    return np.linalg.norm(apply(placement.unit_to_plane, UNIT_CENTRE) - (EAST_M, NORTH_M))


@pytest.mark.parametrize("name", MAX_ERRORS_M)
def test_baseline_locates_frame_and_tolerates_blank_frame(name, map_data, frame):
    baseline = open_baseline(name, *map_data)
    placement = baseline.locate(frame)
    assert compute_error_m(placement) < MAX_ERRORS_M[name]
    top_left, top_right, _, _ = apply(placement.unit_to_plane, UNIT_CORNERS)
    assert np.degrees(np.arctan2(*(top_right - top_left))) % 360 == pytest.approx(130 + 90, abs=11)
    residuals_m = np.linalg.norm(apply(placement.unit_to_plane, placement.in_unit) - placement.on_plane_m, axis=1)
    assert (residuals_m[placement.inliers] < 4.1).all()
    blank = baseline.locate(replace(frame, image=np.zeros_like(frame.image)))
    assert blank is None or np.isfinite(blank.unit_to_plane).all()


def test_open_baseline_rejects_map_without_data(map_data):
    image, mask, grid = map_data
    with pytest.raises(GeolocError, match="no data"):
        open_baseline("sift", image, np.zeros_like(mask), grid)


def test_akaze_without_contrib_build_names_the_remedy(map_data, monkeypatch):
    monkeypatch.delattr(cv2, "xfeatures2d")
    with pytest.raises(GeolocError, match="--force-reinstall --no-deps opencv-contrib-python-headless"):
        open_baseline("akaze", *map_data)


def test_window_search_selects_window_with_most_inliers(map_data, frame):
    search = window_search.WindowSearch("sift", Area(*map_data))
    assert compute_error_m(search.locate(frame)) < 0.5


def test_xfeat_baseline_uses_weights_argument(map_data, frame):
    if not (weights := Path(torch.hub.get_dir()) / "checkpoints" / "xfeat.pt").exists():
        pytest.skip("xfeat.pt is not in torch's hub cache")
    assert compute_error_m(open_baseline("xfeat", *map_data, weights).locate(frame)) < 1


def test_baseline_warns_about_missing_telemetry(map_data, frame, caplog):
    assert open_baseline("ncc", *map_data).locate(Frame(frame.image, Telemetry(height_m=75))) is None
    assert "heading_deg" in caplog.text


def test_pyramid_level_preserves_georeference_and_mask(map_data):
    _, mask, grid = map_data
    image = cv2.rectangle(np.zeros((*mask.shape, 3), np.uint8), (100, 60), (103, 63), (255, 255, 255), cv2.FILLED)
    level = Area(image, mask, grid).select_level(1.9)
    assert level.grid.resolution_m == 2
    marker_px = np.argwhere(level.image[..., 0])[0, ::-1]
    assert apply(level.grid.pixels_to_plane, marker_px) == pytest.approx(
        apply(grid.pixels_to_plane, np.array([101.5, 61.5]))
    )
    assert level.mask[0].argmax() == 10


def test_unknown_baseline_error_lists_valid_names(map_data):
    with pytest.raises(GeolocError, match="choose from sift, akaze"):
        open_baseline("surf", *map_data)


def test_registry_does_not_import_torch():
    code = "import sys, geoloc.baselines.registry; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
