"""The scenes of the altitude sweep, and the validation of the settings."""

import numpy as np
import pytest
import rasterio

from geoloc.cli.hydra_app import CONFIG_DIRECTORY
from geoloc.errors import GeolocError
from geoloc.evaluation.conditions import apply_effects
from geoloc.evaluation.prediction.methods import list_methods
from geoloc.evaluation.scenes.altitude_sweep import build_sweep_scenes
from geoloc.evaluation.settings import CONDITION_GROUPS, read_settings
from geoloc.geometry.homography import apply

CONDITION_OVERRIDES = [
    f"{group}={file.stem}" for group in CONDITION_GROUPS for file in sorted((CONFIG_DIRECTORY / group).iterdir())
]
SMALL_RUN = "altitude=500", "frames=1", "frame_px=[96,54]"


@pytest.fixture
def build_sweep(compose_config):
    return lambda *overrides: build_sweep_scenes(read_settings(compose_config(*overrides)))


def compute_extent_m(grid):
    return grid.width * grid.resolution_m, grid.height * grid.resolution_m


def is_on_grid(grid, position):
    pixel = apply(grid.plane_to_pixels, grid.plane.from_wgs84(position.lat, position.lon))
    return bool(((pixel >= 0) & (pixel < (grid.width, grid.height))).all())


def test_sweep_maps_match_the_paper_when_source_resolution_suffices(build_sweep):
    scenes = build_sweep("generated_resolution_m=0.05", "frames=1")
    assert [scene.altitude_m for scene in scenes] == list(range(500, 5001, 500))
    assert {(scene.grid.width, scene.grid.height) for scene in scenes} == {(8192, 4320)}
    assert compute_extent_m(scenes[0].grid) == pytest.approx((577, 304), abs=1)
    assert scenes[-1].grid.resolution_m == pytest.approx(0.70, abs=0.01)


@pytest.mark.parametrize(("override", "resolution_m"), [("seed=0", 0.5), ("map_resolution_m=1", 1)])
def test_sweep_map_is_limited_to_source_extent_and_resolution(build_sweep, map_path, override, resolution_m):
    (scene,) = build_sweep(f"area={map_path}", "altitude=500", "frames=1", override)
    assert scene.grid.resolution_m == pytest.approx(resolution_m, abs=0.001)
    assert compute_extent_m(scene.grid) == pytest.approx((500, 304), abs=1.5)


def test_trial_centre_is_inside_map_only_for_on_map_trials(build_sweep):
    (scene,) = build_sweep("altitude=5000", "frames=20", "off_map_frames=15")
    assert [is_on_grid(scene.grid, trial.centre) for trial in scene.trials] == [True] * 20 + [False] * 15


def test_trial_depends_on_seed_and_not_on_frame_count(build_sweep):
    single, several, reseeded = (
        build_sweep(*SMALL_RUN, "season=mixed", override)[0].trials[0] for override in ("seed=0", "frames=3", "seed=1")
    )
    assert single.centre == several.centre != reseeded.centre
    assert np.array_equal(single.load_frame().image, several.load_frame().image)
    assert single.load_frame().gps is None


def test_frames_are_sampled_inside_query_area_coverage(build_sweep, landscape, map_path, tmp_path):
    east_half = landscape.grid(500, 500, 2).window(125, 0, 125, 250)
    query = landscape.write_map(tmp_path / "later.tif", east_half)
    with rasterio.open(query, "r+") as file:
        file.write(np.full((3, 250, 125), 77, np.uint8))
    (scene,) = build_sweep(*SMALL_RUN, "frames=5", f"area={map_path}", f"query_area={query}")
    assert all(is_on_grid(east_half, trial.centre) for trial in scene.trials)
    assert {int(value) for trial in scene.trials for value in np.unique(trial.load_frame().image)} == {77}


def test_telemetry_omits_unknown_values_and_tilt_offsets_camera_from_centre(build_sweep):
    (trial,) = build_sweep(*SMALL_RUN, "heading=unknown", "height_error=unknown", "tilt=oblique")[0].trials
    telemetry = trial.load_frame().telemetry
    assert (telemetry.heading_deg, telemetry.height_m, telemetry.pitch_deg) == (None, None, -45)
    assert trial.camera.compute_distance_m(trial.centre) == pytest.approx(150, abs=0.01)


@pytest.mark.parametrize("option", CONDITION_OVERRIDES)
def test_only_season_and_sensor_conditions_change_the_image(compose_config, map_path, option):
    settings = read_settings(compose_config(option))
    with rasterio.open(map_path) as file:
        image = np.ascontiguousarray(file.read(window=((0, 64), (0, 64))).transpose(1, 2, 0))
    changed = apply_effects(settings, image, settings.season.names[0], np.random.default_rng(0))
    assert (changed != image).any() == (option.startswith(("season", "sensor")) and not option.endswith("same"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("altitude=high", "all, map, or metres"),
        ("frames=0", "frames is 0"),
        ("methods=[geoloc,sfit]", "no method called 'sfit'"),
        ("query_area=later.tif", "only with area"),
        ("methods=[loftr,superglue] matcher_weights=w.pt", "NAME:FILE"),
        ("methods=[sift] matcher_weights=.", "sift has no weights"),
        ("methods=[pathlib:Path]", "for a matcher, write geoloc"),
        ("encoder=[shipped,nowhere]", "nowhere cannot be read"),
        ("benchmark=uav_visloc", "with root=DIR"),
        ("root=data", "only with dataset"),
        ("season.names=[monsoon]", "season.names is monsoon; it must be 'same', 'spring'"),
        ("season.names=[]", "season.names is"),
        ("sensor.colours=[sepia]", "sensor.colours is sepia"),
        ("frames=true", "frames is True"),
        ("frames=2.5", "frames is 2.5; it must be a valid integer"),
        ("altitude=[500,50]", "altitude is 50; it must be greater than or equal to 100"),
        ("altitude=null", "all, map, or metres"),
        ("wrong_fix_m=inf", "wrong_fix_m is inf"),
        ("tilt.range_deg=[0,10,20]", "tilt.range_deg is .*; give one number, or two"),
        ("area=[a.tif,b.tif]", "^area is .*; give one path$"),
        ("matcher_weights=[a,b]", "^matcher_weights is .*; give one path$"),
        ("flight=[]", "flight is"),
        ("flight=may area=map.tif", "flight already determines area"),
    ],
)
def test_invalid_settings_raise_before_prediction(compose_config, overrides, message):
    with pytest.raises(GeolocError, match=message):
        list_methods(read_settings(compose_config(*overrides.split())))


def test_settings_expand_scalars_and_remove_duplicates(compose_config):
    overrides = "flight=2020", "crs=4326", "frame_px=64", "methods=[SIFT,sift,mine:Orb]", "matcher_weights={sift:7}"
    settings = read_settings(compose_config(*overrides))
    assert [path.name for path in settings.flight_directories] == ["2020"]
    assert (settings.crs, settings.frame_px, settings.methods) == ("4326", (64, 64), ["sift", "mine:Orb"])
    assert settings.matcher_weights["sift"].name == "7"
