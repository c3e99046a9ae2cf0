"""The tracker on generated frames. Odometry runs on the pixels; map fixes are scripted to reproduce each failure."""

from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
from exact_fix import create_exact_fix
from flights import HFOV_DEG, SIZE
from scripted_flight import ScriptedFlight, plan_northward

from geoloc import GeolocError, Tracker
from geoloc.geometry.camera import Intrinsics
from geoloc.geometry.geodesy import LatLon
from geoloc.geometry.homography import apply
from geoloc.geometry.matches import GroundMatches
from geoloc.search.search import MapEvidence, VerifiedCandidate
from geoloc.tracking import recording
from geoloc.tracking.correspondences import FLOW_GRID
from geoloc.tracking.lazy_frame import LazyFrame
from geoloc.tracking.recording import track_recording
from geoloc.tracking.trail import Trail


@pytest.mark.parametrize("pitch_deg", [-90, -50])
def test_odometry_propagates_position_through_turns_with_growing_radius(pitch_deg):
    flight = ScriptedFlight([(3 * n, 9 * n, 25 * n, pitch_deg) for n in range(5)], {0: 0}, pitch_deg=pitch_deg)
    results = flight.track_unsmoothed()
    assert flight.compute_errors_m(results).max() < 2
    assert [result.source for result in results] == ["map"] + ["motion"] * 4
    assert all(a.radius95_m < b.radius95_m for a, b in pairwise(results))
    assert results[-1].heading_deg == pytest.approx(100, abs=1) and results[-1].height_m == pytest.approx(100, abs=2)


def test_propagated_position_is_refused_beyond_max_radius():
    results = ScriptedFlight(plan_northward(12), {0: 0}).track_unsmoothed(max_radius_m=10)
    assert results[2].status == "fix" and "over the limit of 10 m" in results[-1].reason
    assert max(result.radius95_m for result in results if result.status == "fix") <= 10


def test_only_smoothing_locates_frames_before_first_fix():
    flight = ScriptedFlight(plan_northward(5), {3: 0})
    assert [result.status for result in flight.track_unsmoothed()] == ["no_fix"] * 3 + ["fix"] * 2
    assert flight.compute_errors_m(flight.track_smoothed()).max() < 1


def test_odometry_does_not_link_cut_despite_static_overlay():
    flight = ScriptedFlight(
        plan_northward(3, 0.5) + plan_northward(4, 0.5, east_m=250), {0: 0, 5: 0}, interval_s=1 / 30
    )
    for image in flight.images:
        cv2.putText(image, "H 100m ISO 200", (5, 30), cv2.FONT_HERSHEY_SIMPLEX, 1.1, (255, 255, 255), 3)
    errors_m = flight.compute_errors_m(flight.track_unsmoothed())
    assert np.isnan(errors_m).tolist() == [False] * 3 + [True] * 2 + [False] * 2 and np.nanmax(errors_m) < 1
    assert flight.searches[3] == (None, None)
    assert flight.compute_errors_m(flight.track_smoothed()).max() < 1


def test_filter_gates_single_outlier_fix():
    flight = ScriptedFlight(plan_northward(7), dict.fromkeys(range(7), 0) | {3: 150})
    live, smoothed = flight.track_unsmoothed(), flight.track_smoothed()
    assert "disagree" in live[3].reason and np.nanmax(flight.compute_errors_m(live)) < 1
    assert smoothed[3].source == "motion" and flight.compute_errors_m(smoothed).max() < 1


def replace_fixes(flight, names, create_camera):
    """Make `flight` give the frames in `names` the camera that `create_camera` derives from the true one."""
    locate = flight.locate

    def locate_falsely(frame, *arguments, **options):
        fix = locate(frame, *arguments, **options)
        return replace(fix, camera=create_camera(fix.camera)) if frame.name in names else fix

    flight.locate = locate_falsely


def tilt_about_ground(camera):
    """Return `camera` rotated by 20° about the ground below it."""
    angle = np.radians(20)
    return camera.apply_step(np.array([100 * np.sin(angle), 0, 100 * (np.cos(angle) - 1), 0, angle, 0, 0, 0, 0]))


def test_fixes_with_false_tilt_do_not_bias_track():
    flight = ScriptedFlight(plan_northward(7), pitch_deg=-90)
    replace_fixes(flight, "34", tilt_about_ground)
    results = flight.track_unsmoothed(max_radius_m=50)
    assert flight.compute_errors_m(results).max() < 3 and results[4].radius95_m > 34
    assert flight.compute_errors_m(flight.track_smoothed()).max() < 3


@pytest.mark.parametrize(("variance_factor", "tilt_deg"), [(200, 0), (1, 20)])
def test_only_precise_fixes_override_tracked_tilt(variance_factor, tilt_deg):
    flight = ScriptedFlight(plan_northward(5), dict.fromkeys(range(4), 0), pitch_deg=-90)
    replace_fixes(
        flight, "123", lambda camera: replace(tilt_about_ground(camera), covariance=variance_factor * camera.covariance)
    )
    assert flight.track_unsmoothed()[-1].tilt_deg == pytest.approx(tilt_deg, abs=3)


def test_tracked_frame_keeps_radius_and_height_of_its_own_fix():
    flight = ScriptedFlight(plan_northward(8), pitch_deg=-90)
    alone = [flight.locate(frame) for frame, _ in flight.list_frames()]
    for results in (flight.track_unsmoothed(), flight.track_smoothed()):
        assert all(
            tracked.camera.radius95_m <= own.camera.radius95_m + 1e-6
            for tracked, own in zip(results, alone, strict=True)
        )
        assert [result.height_m for result in results] == pytest.approx([100] * 8, abs=0.5)


def test_consistent_fixes_override_odometry():
    flight = ScriptedFlight(plan_northward(6), dict.fromkeys(range(6), 0) | {0: 150})
    assert flight.compute_errors_m(flight.track_unsmoothed())[2:].max() < 1
    assert flight.compute_errors_m(flight.track_smoothed())[1:].max() < 1


def test_smoothing_averages_noise_but_radius_keeps_shared_error():
    flight = ScriptedFlight(plan_northward(20, 2), {n: 2 * (-1) ** n for n in range(20)})
    results = flight.track_smoothed()
    assert np.median(flight.compute_errors_m(results)) < 0.7
    assert min(result.radius95_m for result in results) >= create_exact_fix().radius95_m


def test_video_is_searched_once_per_second_near_prediction():
    flight = ScriptedFlight([(0.4 * n, 0, 90) for n in range(40)], interval_s=1 / 30)
    assert flight.compute_errors_m(flight.track_unsmoothed()).max() < 1
    _, (near, priors) = flight.searches.values()
    assert near.radius_m < 150 and (priors.heading_deg, priors.height_m) == pytest.approx((90, 100), abs=1)


def test_unlinked_frames_are_not_all_searched():
    flight = ScriptedFlight([(0, 0)] * 20, {}, interval_s=1 / 30)
    for image in flight.images:
        image[:] = 0
    assert {result.status for result in flight.track_unsmoothed()} == {"no_fix"} and list(flight.searches) == [0, 1, 2]


def test_odometry_does_not_read_unreported_tilt_as_translation():
    flight = ScriptedFlight([(0, 0.2 * n, 0, -90 + 1.5 * n) for n in range(21)], {0: 0}, interval_s=1 / 30)
    results = flight.track_unsmoothed()
    assert flight.compute_errors_m(results).max() < 5 and results[-1].tilt_deg == pytest.approx(30, abs=3)


@pytest.mark.parametrize("reported_deg", [None, -90])
def test_map_fixes_correct_missing_or_wrong_pitch(reported_deg):
    flight = ScriptedFlight([(0, 5 * n, 0, -60) for n in range(7)], dict.fromkeys(range(4), 0), pitch_deg=reported_deg)
    results = flight.track_unsmoothed()
    assert flight.compute_errors_m(results).max() < 2 and results[-1].tilt_deg == pytest.approx(30, abs=1)


def test_tracker_reports_no_camera_without_hfov():
    flight = ScriptedFlight([(2 * n, 6 * n, 4 * n) for n in range(4)], {0: 0}, hfov_deg=None)
    results = flight.track_unsmoothed()
    assert {(result.lat, result.height_m) for result in results} == {(None, None)}
    assert flight.compute_errors_m(results).max() < 1


def test_interrupted_recording_writes_frames_already_read():
    flight, results = ScriptedFlight(plan_northward(4), {2: 0}), []

    def generate_frames():
        yield from (LazyFrame.from_frame(*frame) for frame in flight.list_frames())
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        track_recording(Tracker(flight), generate_frames(), results.append)
    assert flight.compute_errors_m(results).max() < 1


@pytest.mark.parametrize(("interval_s", "offsets_m"), [(30, None), (1, {0: 0})])
def test_long_recording_is_written_incrementally(monkeypatch, interval_s, offsets_m):
    monkeypatch.setattr(recording, "MAX_HELD_FRAMES", 8)
    flight, results, buffered_counts = ScriptedFlight(plan_northward(20, 2), offsets_m, interval_s), [], []

    def generate_frames():
        for index, frame in enumerate(flight.list_frames()):
            buffered_counts.append(index - len(results))
            yield LazyFrame.from_frame(*frame)

    track_recording(Tracker(flight), generate_frames(), results.append)
    assert max(buffered_counts) <= 8 and flight.compute_errors_m(results).max() < 1


@pytest.mark.parametrize("options", [{"max_radius_m": 0}, {"max_radius_m": np.nan}, {"fix_interval_s": -1}])
def test_tracker_rejects_invalid_limits(options):
    with pytest.raises(GeolocError, match="must be above 0"):
        Tracker(ScriptedFlight([]), **options)


@pytest.mark.parametrize("hfov_deg", [HFOV_DEG, None])
def test_propagated_fix_gives_ground_at_any_pixel(hfov_deg):
    flight = ScriptedFlight([(3 * n, 6 * n, 5 * n, -90) for n in range(4)], {0: 0}, hfov_deg=hfov_deg)
    propagated, true = flight.track_unsmoothed()[-1], create_exact_fix(*flight.waypoints[-1]).ground_at(-0.5, -0.5)
    corner = propagated.ground_at(-0.5, -0.5)
    assert LatLon(corner.lat, corner.lon).compute_distance_m(LatLon(true.lat, true.lon)) < 1.5
    assert corner.radius95_m > propagated.ground_at(159.5, 119.5).radius95_m >= propagated.radius95_m - 1e-9


def test_default_max_radius_includes_map_accuracy(monkeypatch):
    monkeypatch.setattr(ScriptedFlight.index.manifest, "map_accuracy_m", 50)
    assert [result.source for result in ScriptedFlight(plan_northward(3), {0: 0}).track_unsmoothed()] == [
        "map",
        "motion",
        "motion",
    ]


@pytest.mark.parametrize("jitter_px", [0, 0.4])
def test_frozen_image_widens_radius_by_distance_flown(jitter_px):
    flight = ScriptedFlight(plan_northward(45, 1.5), interval_s=0.1)
    shifts = (np.array([[1, 0, jitter_px * (index % 2)], [0, 1, 0]], float) for index in range(29))
    flight.images[11:40] = [cv2.warpAffine(flight.images[10], shift, SIZE) for shift in shifts]
    locate = flight.locate
    flight.locate = lambda frame, *_, **__: locate(replace(frame, name="10") if 10 < int(frame.name) < 40 else frame)
    results = flight.track_unsmoothed()
    errors_m = flight.compute_errors_m(results)
    assert all(error_m < result.radius95_m for error_m, result in zip(errors_m, results, strict=True) if error_m > 0)
    assert errors_m[20] > 14 and "frozen" in results[39].reason and errors_m[40:].max() < 1


@pytest.mark.parametrize("has_noise", [False, True])
def test_freeze_during_hover_is_detected_by_missing_noise_or_by_later_jump(has_noise):
    flight = ScriptedFlight([(0, 0)] * 10 + [(0, 0.015 * n**2) for n in range(31)], {0: 0, 40: 0}, interval_s=0.1)
    if has_noise:
        rng = np.random.default_rng(0)
        flight.images = [
            (image + rng.normal(0, 2, image.shape)).clip(0, 255).astype(np.uint8) for image in flight.images
        ]
    flight.images[10:40] = [flight.images[9]] * 30
    results = flight.track_unsmoothed() if has_noise else flight.track_smoothed()
    assert 12 < flight.compute_errors_m(results)[39] < results[39].radius95_m


def test_lost_packets_widen_radius_until_next_key_frame():
    flight, results = ScriptedFlight(plan_northward(12, 1), {0: 0}, interval_s=0.1), []
    frames = [LazyFrame.from_frame(*frame) for frame in flight.list_frames()]
    frames[8:] = [replace(frame, time_s=frame.time_s + 2, lost_s=2) for frame in frames[8:]]
    track_recording(Tracker(flight), frames, results.append, adjusted=False)
    assert results[7].radius95_m < 6 and all(20 < result.radius95_m < 40 for result in results[8:])


def test_impossible_acceleration_breaks_the_chain():
    waypoints = plan_northward(10, 1.5) + [(0, 13.5 - 1.5 * n) for n in range(1, 9)]
    statuses = [result.status for result in ScriptedFlight(waypoints, {0: 0}, interval_s=0.1).track_unsmoothed()]
    assert statuses[:10] == ["fix"] * 10 and statuses[12:] == ["no_fix"] * 6


def test_failed_search_makes_a_changed_image_break_the_chain():
    def track_into_haze(offsets_m):
        flight = ScriptedFlight(plan_northward(16, 0.1), offsets_m, interval_s=0.1)
        flight.images[13:] = [(64 + 0.5 * image).astype(np.uint8) for image in flight.images[13:]]
        return flight.track_unsmoothed()[-1].status

    assert (track_into_haze(None), track_into_haze({0: 0})) == ("fix", "no_fix")


def test_trail_estimates_pitch_only_where_reported_pitch_contradicts_motion():
    flight, trail = ScriptedFlight([(0, 12 * n, 0, -50) for n in range(4)], {}), Trail()
    tracker = Tracker(flight)
    trail.add_keyframes([tracker.process_frame(LazyFrame.from_frame(*frame)).motion for frame in flight.list_frames()])
    lens = Intrinsics.from_hfov(HFOV_DEG, 4 / 3)
    assert [trail.estimate_pitch_deg(lens, reported_deg, 0) for reported_deg in (-8, -90, -55)] == [-50, -50, None]


@pytest.mark.parametrize(("step_m", "east_m", "is_supported"), [(30, 0, True), (0.5, 0, False), (30, 60, False)])
def test_weak_candidates_support_each_other_only_on_distinct_agreeing_ground(step_m, east_m, is_supported):
    flight, trail = ScriptedFlight(plan_northward(4, step_m), {}), Trail()
    tracker = Tracker(flight)
    for (frame, time_s), waypoint in zip(flight.list_frames(), flight.waypoints, strict=True):
        trail.add_keyframes([tracker.process_frame(LazyFrame.from_frame(frame, 3 * time_s)).motion])
        unit_to_plane = create_exact_fix(*waypoint).unit_to_plane
        matches = GroundMatches(FLOW_GRID, apply(unit_to_plane, FLOW_GRID), unit_to_plane, 0.5)
        if waypoint != flight.waypoints[-1]:
            trail.add_evidence(MapEvidence([VerifiedCandidate(matches, log_odds=0)]))
    support = trail.compute_support(create_exact_fix(east_m, *waypoint[1:]).camera, None)
    assert support > 2.5 if is_supported else support < 0.5


def test_height_is_tracked_above_the_terrain_model(monkeypatch):
    def sample_heights_m(points_m):
        return np.full(len(points_m), 500.0)

    monkeypatch.setattr(ScriptedFlight.index, "terrain", sample_heights_m)
    flight = ScriptedFlight([(0, 6 * n, 0, -60) for n in range(4)], {2: 0}, pitch_deg=-60)
    results = flight.track_smoothed()
    assert flight.compute_errors_m(results).max() < 1
    assert [result.altitude_m for result in results] == pytest.approx([600] * 4, abs=1)


def test_adjustment_does_not_overrule_fixes_that_odometry_confirms(monkeypatch):
    flight, results = ScriptedFlight(plan_northward(4)), []
    displaced = {index: flight.locate(frame) for index, (frame, _) in enumerate(flight.list_frames())}
    step = 50 * np.eye(9)[0]
    displaced = {index: replace(fix, camera=fix.camera.apply_step(step)) for index, fix in displaced.items()}
    monkeypatch.setattr(recording.KeyframeStore, "adjust_keyframes", lambda *_: displaced.items())
    track_recording(Tracker(flight), (LazyFrame.from_frame(*frame) for frame in flight.list_frames()), results.append)
    assert flight.compute_errors_m(results).max() < 1
