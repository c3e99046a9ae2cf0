"""The tracker with the real locator, on generated flights whose image moves differently from the aircraft."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from geoloc import Fix, Frame, Tracker
from geoloc.synthetic.flights import Disturbance, RandomFlight
from geoloc.tracking.lazy_frame import LazyFrame
from geoloc.tracking.recording import track_recording
from geoloc.tracking.schedule import Schedule

QUIET_SEED = 1
"""A flight at nadir that never hovers."""


@pytest.fixture(scope="module")
def create_flight(landscape):
    grid = landscape.grid(700, 700, 0.5)
    ground = landscape.render(grid)

    def create_flight(seed, duration_s=5):
        return RandomFlight(seed, ground, grid, duration_s, spread_m=60)

    return create_flight


def track_frames(locator, frames, smoothed=False, adjusted=False):
    results, lazy_frames = [], (LazyFrame.from_frame(each.frame, each.time_s) for each in frames)
    track_recording(Tracker(locator), lazy_frames, results.append, smoothed, adjusted)
    return results


def measure_errors_m(frames, results, plane):
    """Return each frame's error and its radius without the map's accuracy. Both are NaN where there is no fix."""
    return np.transpose(
        [
            (frame.compute_error_m(plane.from_wgs84(result.lat, result.lon)), result.camera.radius95_m)
            if isinstance(result, Fix)
            else (np.nan, np.nan)
            for frame, result in zip(frames, results, strict=True)
        ]
    )


@settings(max_examples=5, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(seed=st.integers(0, 2**31), smoothed=st.booleans())
def test_radius_covers_truth_in_random_flights(locator, landscape, create_flight, seed, smoothed):
    frames = list(create_flight(seed).generate_frames())
    results = track_frames(locator, frames, smoothed)
    errors_m, _ = measure_errors_m(frames, results, landscape.plane)
    radii_m = np.array([getattr(result, "radius95_m", np.nan) for result in results])
    assert np.mean(errors_m > radii_m) <= 0.05 and not np.any(errors_m > 2 * radii_m)
    assert np.isfinite(errors_m[[not frame.is_disturbed for frame in frames]]).all()


@pytest.mark.parametrize(
    ("kind", "min_fix_fraction"),
    [("tilt", 1), ("bank", 1), ("zoom", 1), ("freeze", 0.8), ("cloud", 0.3), ("dissolve", 0.4), ("rows", 1)],
)
def test_camera_radius_holds_through_each_disturbance(locator, landscape, create_flight, kind, min_fix_fraction):
    flight = create_flight(QUIET_SEED)
    flight.rate_hz, flight.disturbances = 5, {kind: Disturbance(0.9, 2.9, 0.7, 1)}
    frames = list(flight.generate_frames())
    errors_m, radii_m = measure_errors_m(frames, track_frames(locator, frames), landscape.plane)
    assert not np.any(errors_m > radii_m + 1)
    assert np.isfinite(errors_m).mean() >= min_fix_fraction and errors_m[-1] < 5


def test_freeze_after_a_broken_link_is_not_taken_for_a_hover(locator, landscape, create_flight):
    flight = create_flight(QUIET_SEED)
    flight.rate_hz = 5
    flight.disturbances = {"dissolve": Disturbance(1.1, 2.1, 0.7, 1), "freeze": Disturbance(2.1, 5, 0.7, 1)}
    frames = list(flight.generate_frames())
    errors_m, radii_m = measure_errors_m(frames, track_frames(locator, frames), landscape.plane)
    assert np.isfinite(errors_m[:5]).all() and not np.any(errors_m > radii_m + 1)


def test_adjustment_places_keyframes_that_no_odometry_reaches(locator, landscape, create_flight, monkeypatch):
    flight = create_flight(QUIET_SEED, duration_s=12)
    flight.rate_hz, flight.disturbances = 1, {}
    frames = list(flight.generate_frames())
    # The flight returns over its own ground after a cut, and the tracker searches for none of those frames.
    returning = [replace(frame, time_s=20 + index) for index, frame in enumerate(frames[:6])]
    blank = replace(frames[0], frame=replace(frames[0].frame, image=np.zeros_like(frames[0].frame.image)), time_s=15)
    frames, is_due = [*frames, blank, *returning], Schedule.is_due
    monkeypatch.setattr(Schedule, "is_due", lambda schedule, time_s: time_s < 15 and is_due(schedule, time_s))
    assert all(result.status == "no_fix" for result in track_frames(locator, frames, smoothed=True)[-6:])
    errors_m, _ = measure_errors_m(frames, track_frames(locator, frames, True, adjusted=True), landscape.plane)
    assert errors_m[-6:].max() < 3


@pytest.mark.parametrize("distortion", ["squeezed", "upside down"])
def test_recorder_format_is_detected(locator, landscape, photograph, distortion):
    tracker = Tracker(locator, live=False)
    for index in range(3):
        frame, pose = photograph(-40 + 5 * index, -60, pitch_deg=-55, season="summer")
        wide = frame.image[38:263]
        image = cv2.resize(wide, (300, 225)) if distortion == "squeezed" else wide[::-1, ::-1].copy()
        result = tracker.update(Frame(image, frame.telemetry), index)
    assert np.linalg.norm(landscape.plane.from_wgs84(result.lat, result.lon) - pose.position_m) < 3
    assert (
        result.height_m == pytest.approx(90, abs=3)
        and (result.pixels.width, result.pixels.height) == image.shape[1::-1]
    )
