from dataclasses import replace

import numpy as np
import pytest
import rasterio

from geoloc import Fix, Frame, Locator, NoFix, Telemetry, build_index
from geoloc.geometry.camera import Pose, camera_to_world
from geoloc.synthetic.frames import simulate_frame

POSE, TELEMETRY = Pose(0, 0, 110, camera_to_world(0)), Telemetry(110, 0, -90, 0, 70)


@pytest.mark.parametrize("symmetrical_rows", [np.s_[430:520], np.s_[380:560]], ids=["one band", "most of the frame"])
def test_photo_of_symmetrical_ground_is_located_and_its_mirror_image_is_refused(
    map_path, landscape, tmp_path, symmetrical_rows
):
    with rasterio.open(map_path) as source:
        pixels, profile = source.read(), source.profile
    pixels[:, symmetrical_rows, 500:] = pixels[:, symmetrical_rows, 499::-1]
    with rasterio.open(tmp_path / "symmetrical.tif", "w", **profile) as symmetrical:
        symmetrical.write(pixels)
    build_index(tmp_path / "symmetrical.tif", tmp_path / "index")
    locator = Locator.open(tmp_path / "index")
    image, _ = simulate_frame(locator.index.read, locator.index.grid.plane, POSE, 70, (400, 300), 0.5)

    fix = locator.locate(Frame(image, TELEMETRY))
    assert isinstance(fix, Fix), fix
    assert fix.position.compute_distance_m(landscape.plane.to_wgs84(POSE.position_m)) < 2
    assert "mirrored" in locator.locate(Frame(image[:, ::-1].copy(), TELEMETRY)).reason
    for quarter_turns in (1, 2, 3):
        rotated = np.rot90(image[:, ::-1], quarter_turns).copy()
        hfov_deg = 70 if quarter_turns == 2 else 55.4
        assert isinstance(locator.locate(Frame(rotated, replace(TELEMETRY, hfov_deg=hfov_deg))), NoFix)
