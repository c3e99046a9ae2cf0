"""The geometry of simulated trials."""

import cv2
import numpy as np
import pytest

from geoloc import Frame, Telemetry
from geoloc.geometry.homography import apply, build_translation
from geoloc.geometry.rectify import Footprint
from geoloc.runtime.threads import limit_threads
from geoloc.runtime.weights import PRETRAINED_ENCODER
from geoloc.search.candidates import Candidate
from geoloc.training.augmentation.pipeline import Augmentation
from geoloc.training.data.site import Site
from geoloc.training.data.split import WeightedSites
from geoloc.training.simulation import frames
from geoloc.training.simulation.maps import SimulatedMap, SimulatedTrial
from geoloc.training.simulation.relief import intersect_height_field, sample_pixels
from geoloc.training.simulation.trials import TrialCache, TrialRunner


@pytest.fixture(scope="module")
def sites():
    noise = np.random.default_rng(0).integers(20, 255, (2, 36, 36, 3), np.uint8)
    images = [cv2.resize(image, (frames.SITE_PX,) * 2) for image in noise]
    return WeightedSites([Site(str(id(image)), 0.5, [image].copy) for image in images], ["noise"] * 2, {"noise": 1})


def test_intersect_height_field_shows_wall_roof_and_occlusion():
    heights_m = np.zeros((3, 200), np.float32)
    heights_m[:, 80:100] = 10
    on_plane_px = np.array([[[60, 1], [88, 1], [110, 1], [140, 1]]], np.float32)
    points_px, is_wall = intersect_height_field(heights_m, on_plane_px, np.array([0, 1]), flying_height_m=50)
    assert points_px[0, :, 0] == pytest.approx([60, 80, 110 * 40 / 50, 140], abs=1)
    assert is_wall[0].tolist() == [False, True, False, False]


def test_trial_truth_includes_parallax(sites, tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "_replace_ground", lambda _unrelated, images, _random: images)
    monkeypatch.setattr(frames, "RELIEF_PROBABILITY", 1)
    rng = np.random.default_rng(0)
    simulated_map = SimulatedMap(sites, 1, PRETRAINED_ENCODER, tmp_path, rng)
    grid = simulated_map.index.grid
    map_image, _ = simulated_map.index.read(grid)
    points_px = np.mgrid[112:272:4, 100:220:4].reshape(2, -1).T
    points_unit = (points_px + 0.5) / frames.FRAME_SIZE
    errors = []
    for _ in range(4):
        trial = simulated_map.simulate_trial(Augmentation({}), 0, rng)
        colours = trial.frame.image[points_px[:, 1], points_px[:, 0]].astype(float)
        for points_m in (trial.locate_points(points_unit), apply(trial.unit_to_plane, points_unit)):
            expected = sample_pixels(map_image, apply(grid.plane_to_pixels, points_m)[None])[0]
            errors.append(np.abs(colours - expected).mean())
    assert np.mean(errors[::2]) < 0.6 * np.mean(errors[1::2])


@pytest.mark.parametrize(("east_m", "expected"), [(0, True), (20, True), (-20, False)])
def test_true_candidate_lies_on_the_plane_or_on_the_raised_surface(east_m, expected):
    unit_to_plane, shape = np.diag([50.0, -50, 1]), frames.FRAME_SIZE[::-1]
    frame = Frame(np.zeros((*shape, 3), np.uint8), Telemetry())
    trial = SimulatedTrial(frame, unit_to_plane, parallax_m=np.full((*shape, 2), (20, 0)))
    footprint = Footprint(unit_to_plane, np.zeros(2)).apply_transform(build_translation(east_m, 0))
    assert trial.is_true_candidate(Candidate(footprint, 10, np.array([0.5, 0.5]))) is expected


def test_frame_shows_no_displaced_or_reflected_copy_of_the_ground():
    """Such a copy would match the map in a trial that is labelled as off the map."""
    neighbourhood, unrelated = np.zeros((2, 3 * frames.SITE_PX, 3 * frames.SITE_PX, 3), np.uint8)
    neighbourhood[frames.SITE_PX - 40 : frames.SITE_PX + 40] = 255  # A band along the central site's top edge.
    rng, marker_rows_px = np.random.default_rng(0), []
    for _ in range(30):
        simulated = frames.simulate_site_frame(neighbourhood, unrelated, Augmentation({}), rng)
        rows, columns = np.nonzero(simulated.frame.image[..., 0] > 100)
        on_plane_px = apply(simulated.unit_to_site, (np.column_stack([columns, rows]) + 0.5) / frames.FRAME_SIZE)
        marker_rows_px += (on_plane_px + simulated.parallax_px[rows, columns])[:, 1].tolist()
    assert len(marker_rows_px) > 1000
    assert np.abs(marker_rows_px).max() < 42


def test_run_trials_does_not_depend_on_thread_count(sites, tmp_path):
    def sum_pixels(index, embedder, trial, rng):
        return [int(trial.frame.image.sum())]

    runner, results = TrialRunner(sites, Augmentation({}), PRETRAINED_ENCODER, 0.5, (0,)), []
    for thread_count in (1, 2):
        cache = TrialCache(tmp_path, str(thread_count), np.savetxt, lambda path: np.loadtxt(path).tolist())
        with limit_threads(thread_count):
            results.append(runner.run_trials(4, sum_pixels, cache, "Trials"))
    assert results[0] == results[1]
    assert len(set(results[0])) == 4
