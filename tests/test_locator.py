import pickle
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
import rasterio
from hydra import compose, initialize_config_dir

from geoloc import Fix, Frame, GeolocError, Locator, NoFix, SearchArea, Telemetry, build_index
from geoloc.cli.hydra_app import CONFIG_DIRECTORY
from geoloc.evaluation.prediction.index_cache import get_or_build_index
from geoloc.evaluation.scenes.altitude_sweep import build_sweep_scenes
from geoloc.evaluation.settings import read_settings
from geoloc.geometry.camera import Pose, camera_to_world
from geoloc.geometry.homography import UNIT_CENTRE, apply
from geoloc.models.encoder import Encoder
from geoloc.runtime.weights import PRETRAINED_ENCODER
from geoloc.synthetic.frames import simulate_frame


def compute_error_m(fix, pose, landscape):
    assert isinstance(fix, Fix), fix
    return fix.position.compute_distance_m(landscape.plane.to_wgs84(pose.position_m))


def create_search_area(landscape, east_m, north_m, radius_m):
    centre = landscape.plane.to_wgs84(np.array([east_m, north_m]))
    return SearchArea(centre.lat, centre.lon, radius_m)


def test_locate_recovers_full_pose_across_seasons(locator, photograph, landscape):
    frame, pose = photograph(30, -40, heading_deg=215)
    fix = locator.locate(frame)
    assert compute_error_m(fix, pose, landscape) < min(1.5, fix.radius95_m)
    assert (fix.height_m, fix.heading_deg, fix.tilt_deg) == pytest.approx((90, 215, 0), abs=1)


def test_trace_returns_small_candidates_and_fix_keeps_camera_and_matches(locator, photograph):
    frame, pose = photograph(30, -40)
    trace = locator.trace(frame)
    fix, best = trace.result, pickle.loads(pickle.dumps(trace.evidence.candidates))[0]
    assert len(pickle.dumps(best)) < 12_000 and best.log_odds > 5
    assert apply(best.unit_to_plane, UNIT_CENTRE) == pytest.approx(pose.position_m, abs=1.5)
    assert fix.camera.pose.centre_m == pytest.approx(pose.centre_m, abs=1.5)
    projected = fix.camera.project_points(np.c_[fix.matches.on_plane_m, np.zeros(fix.inliers)])
    assert np.median(np.linalg.norm(projected - fix.matches.in_unit, axis=1)) < 0.01


def test_trace_returns_candidates_that_were_not_accepted(locator, photograph):
    trace = replace(locator, acceptance_model=replace(locator.acceptance_model, threshold=2)).trace(
        photograph()[0], widen=False
    )
    assert isinstance(trace.result, NoFix) and trace.evidence.candidates[0].log_odds > 5


def test_locate_gives_camera_and_centre_of_oblique_frame_without_heading(locator, photograph, landscape):
    frame, pose = photograph(-60, -50, heading_deg=50, height_m=70, pitch_deg=-45)
    fix = locator.locate(replace(frame, telemetry=replace(frame.telemetry, heading_deg=None)))
    assert compute_error_m(fix, pose, landscape) < 2
    centre_m = landscape.plane.from_wgs84(fix.center_lat, fix.center_lon)
    assert centre_m == pytest.approx(apply(pose.rays_to_plane, UNIT_CENTRE * 0), abs=1)


@pytest.mark.parametrize(
    "wrong",
    [
        {"heading_deg": 70},
        {"heading_deg": 220},
        {"height_m": 117},
        {"height_m": 63},
        {"height_m": 180},
        {"height_m": 2},
        {"height_m": 360},
        {"pitch_deg": 0},
        {"pitch_deg": 60},
        {"heading_deg": 130, "height_m": 20, "pitch_deg": -30},
    ],
    ids=str,
)
def test_locate_tolerates_wrong_telemetry(locator, photograph, landscape, wrong):
    frame, pose = photograph()
    assert compute_error_m(locator.locate(frame, telemetry=Telemetry(**wrong)), pose, landscape) < 2


@pytest.mark.parametrize(("pitch_deg", "reported_deg"), [(-45, None), (-45, -90), (-22, None)])
def test_locate_finds_oblique_frame_with_wrong_or_missing_pitch(
    locator, photograph, landscape, pitch_deg, reported_deg
):
    frame, pose = photograph(-80, -90, height_m=60, pitch_deg=pitch_deg)
    fix = locator.locate(replace(frame, telemetry=Telemetry(pitch_deg=reported_deg, hfov_deg=70)))
    assert compute_error_m(fix, pose, landscape) < min(8, fix.radius95_m)


@pytest.mark.parametrize(("pitch_deg", "reported_deg"), [(-90, -68), (-68, -90), (-45, -68)])
def test_moderately_wrong_pitch_does_not_displace_camera(locator, photograph, landscape, pitch_deg, reported_deg):
    frame, pose = photograph(-40, -50, pitch_deg=pitch_deg)
    assert compute_error_m(locator.locate(frame, telemetry=Telemetry(pitch_deg=reported_deg)), pose, landscape) < 4


def test_locate_without_widen_does_not_relax_wrong_prior(locator, photograph):
    frame, _ = photograph()
    assert locator.locate(frame, widen=False).confidence > locator.acceptance_model.threshold
    assert isinstance(locator.locate(frame, telemetry=Telemetry(heading_deg=220), widen=False), NoFix)


def test_locate_recovers_tilt_that_telemetry_omits(locator, photograph, landscape):
    frame, pose = photograph(pitch_deg=-80, season="summer")
    fix = locator.locate(frame, telemetry=Telemetry(pitch_deg=-90))
    assert compute_error_m(fix, pose, landscape) < 3
    assert fix.tilt_deg == pytest.approx(10, abs=2)


@pytest.mark.parametrize("height_m", [55, 100, 300])
def test_locate_without_metadata_gives_centre_and_no_camera(locator, photograph, landscape, height_m):
    frame, pose = photograph(heading_deg=130, height_m=height_m)
    fix = locator.locate(Frame(frame.image))
    assert compute_error_m(fix, pose, landscape) < 2
    assert (fix.lat, fix.lon, fix.height_m) == (None, None, None)
    assert fix.heading_deg == pytest.approx(130, abs=2)


def test_locate_finds_frame_half_outside_map(locator, photograph, landscape):
    frame, pose = photograph(-250, 0, heading_deg=0, height_m=120)
    assert compute_error_m(locator.locate(frame), pose, landscape) < 4


@pytest.mark.parametrize("east_m", [900, 1500, -2000])
def test_locate_refuses_frame_outside_map(locator, photograph, east_m):
    assert isinstance(locator.locate(photograph(east_m, 700)[0]), NoFix)


def test_locate_refuses_distractor_in_tiny_map(landscape, tmp_path):
    build_index(landscape.write_map(tmp_path / "small.tif", landscape.grid(577, 304, 1.0)), tmp_path / "index")
    far_away = Pose(163, -1551, 150, camera_to_world(20))
    image, _ = simulate_frame(landscape.reader("summer"), landscape.plane, far_away, 60, (640, 360), 0.5)
    assert isinstance(Locator.open(tmp_path / "index").locate(Frame(image, Telemetry(150, 20, -90, 0, 60))), NoFix)


def test_locate_refuses_distractor_at_another_scale(tmp_path):
    with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        settings = read_settings(compose("evaluate", ["altitude=1500", "frames=1", "off_map_frames=1"]))
    (scene,) = build_sweep_scenes(settings)
    square_wood = scene.trials[-1].load_frame()
    assert isinstance(
        Locator.open(get_or_build_index(scene, PRETRAINED_ENCODER, settings, tmp_path)).locate(square_wood), NoFix
    )


def test_locate_refuses_featureless_frames_with_reason(locator, photograph):
    frame, _ = photograph()
    noise = np.random.default_rng(0).integers(0, 255, frame.image.shape, np.uint8)
    assert "blank" in locator.locate(replace(frame, image=frame.image * 0)).reason
    for image in (noise, cv2.GaussianBlur(frame.image, (0, 0), 60), noise[:2, :300]):
        assert isinstance(locator.locate(replace(frame, image=image)), NoFix)


def test_search_area_accepts_only_cameras_inside_it(locator, photograph, landscape):
    frame, pose = photograph(30, -40)
    assert compute_error_m(locator.locate(frame, create_search_area(landscape, 40, -30, 20)), pose, landscape) < 1.5
    assert compute_error_m(locator.locate(frame, create_search_area(landscape, 0, 0, 50_000)), pose, landscape) < 1.5
    assert "outside the search area" in locator.locate(frame, create_search_area(landscape, 80, -40, 20)).reason
    assert "outside the map" in locator.locate(frame, SearchArea(-45, 150, 100)).reason


def test_locate_refuses_duplicated_ground_as_ambiguous(map_path, photograph, tmp_path):
    with rasterio.open(map_path) as source:
        pixels, profile = source.read(), source.profile
    pixels[:, 3:363, 5:365] = pixels[:, 360:720, 360:720]
    with rasterio.open(tmp_path / "twice.tif", "w", **profile) as twice:
        twice.write(pixels)
    build_index(tmp_path / "twice.tif", tmp_path / "index")
    assert "ambiguous" in Locator.open(tmp_path / "index").locate(photograph(20, -20)[0]).reason


def test_terrain_model_reduces_camera_error_in_hills(map_path, locator, photograph, landscape, tmp_path):
    dem = landscape.write_dem(tmp_path / "dem.tif", landscape.grid(600, 600, 5), relief_m=100)
    build_index(map_path, tmp_path / "index", dem=dem)
    photos = [
        photograph(*position_m, height_m=120, terrain=landscape.terrain(100))
        for position_m in [(0, 0), (80, 60), (-70, 40)]
    ]
    flat, hilly = (
        np.mean([compute_error_m(compared_locator.locate(frame), pose, landscape) for frame, pose in photos])
        for compared_locator in (locator, Locator.open(tmp_path / "index"))
    )
    assert hilly < flat / 2


def test_radius_includes_map_accuracy(map_path, photograph, tmp_path):
    build_index(map_path, tmp_path / "index", map_accuracy_m=12)
    assert 12 < Locator.open(tmp_path / "index").locate(photograph()[0]).radius95_m < 13


def test_default_matcher_works_with_another_encoder(map_path, photograph, landscape, tmp_path):
    other = Encoder.load()
    other.head.weight.data, other.head.bias.data = other.head.weight.flip(0), other.head.bias.flip(0)
    other.save(tmp_path / "other.safetensors")
    build_index(map_path, tmp_path / "index", encoder=tmp_path / "other.safetensors")
    frame, pose = photograph(30, -40)
    assert compute_error_m(Locator.open(tmp_path / "index").locate(frame), pose, landscape) < 1.5


def test_frame_rejects_image_of_wrong_shape_and_dtype():
    with pytest.raises(GeolocError, match="uint8"):
        Frame(np.zeros((10, 10)))


def test_locator_imports_no_training_library(index_path):
    program = (
        "import sys, geoloc; geoloc.Locator.open(sys.argv[1]);"
        "print(*{'pytorch_lightning', 'hydra', 'torchgeo', 'albumentations', 'geoloc.baselines'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", program, index_path]).strip()
