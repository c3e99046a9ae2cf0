"""`track_photos` on generated frames. Odometry runs on the pixels, and the adjustment's results are scripted."""

from dataclasses import replace

import numpy as np
import pytest
from exact_fix import create_exact_fix
from scripted_flight import ScriptedFlight, plan_northward

from geoloc import NoFix, RefusalCode, Telemetry, Tracker
from geoloc.batch import BatchSearch, Job, JobResult, Located
from geoloc.geometry.camera import PARAMETER_COUNT
from geoloc.results import TiePoints
from geoloc.tracking import photos
from geoloc.tracking.photos import track_photos

TIES = TiePoints((), np.empty((0, 2)), np.empty((0, 3)))
REFUSAL = NoFix.from_code(RefusalCode.NO_MATCH)


def create_adjusted_fixes(flight):
    return [create_exact_fix(*waypoint, source="ties", ties=TIES) for waypoint in flight.waypoints]


def widen_fix(fix, sigma_m):
    covariance = np.diag([sigma_m**2] * 2 + [0] * (PARAMETER_COUNT - 2))
    camera = replace(fix.camera, covariance=covariance)
    return replace(fix, camera=camera, radius95_m=camera.radius95_m)


@pytest.fixture
def run_track(monkeypatch):
    def run_track(flight, adjusted, alone=None, **options):
        """Return the generator that tracks `flight`, given the results of the adjustment and of each photo `alone`."""
        located = [Located(index, result, None) for index, result in enumerate(adjusted)]
        monkeypatch.setattr(photos, "locate_flight", lambda *_: located)
        frames, times_s = zip(*flight.list_frames(), strict=True)
        search = BatchSearch(flight, [Job(frame, Telemetry()) for frame in frames])
        alone = alone or [REFUSAL] * len(frames)
        monkeypatch.setattr(search, "search_photos", lambda indices: [JobResult(alone[index]) for index in indices])
        return (photo.result for photo in track_photos(search, times_s, Tracker(flight, **options)))

    return run_track


def test_adjusted_fixes_are_kept_and_motion_fills_the_gaps(run_track):
    flight = ScriptedFlight(plan_northward(14), {})
    adjusted, gaps = create_adjusted_fixes(flight), {0, 11, 12}
    results = list(run_track(flight, [REFUSAL if index in gaps else fix for index, fix in enumerate(adjusted)]))
    assert [result.source for result in results] == ["motion" if index in gaps else "ties" for index in range(14)]
    assert all(results[index].camera is adjusted[index].camera for index in set(range(14)) - gaps)
    assert [result.time_s for result in results] == list(range(14))
    assert flight.compute_errors_m(results).max() < 1
    assert set(flight.searches) == {11, 12}  # Only around a prediction: the whole map has been searched.


def test_search_around_the_prediction_locates_a_refused_photo(run_track):
    flight = ScriptedFlight(plan_northward(3))
    results = list(run_track(flight, [*create_adjusted_fixes(flight)[:2], REFUSAL]))
    assert results[2].source == "map" and flight.compute_errors_m(results).max() < 1


def test_max_radius_limits_fixes_from_ties_but_not_from_the_map(run_track):
    flight = ScriptedFlight([(0, 0), (250, 0)], {})
    by_ties, by_map = (replace(fix, radius95_m=30) for fix in create_adjusted_fixes(flight))
    results = list(run_track(flight, [by_ties, replace(by_map, source="map")], max_radius_m=20))
    assert "over the limit of 20 m" in results[0].reason and results[1].radius95_m == 30


def test_photo_keeps_its_own_position_only_if_that_agrees_and_has_a_smaller_radius(run_track):
    flight = ScriptedFlight(plan_northward(4), {})
    adjusted = [widen_fix(fix, 10) for fix in create_adjusted_fixes(flight)]
    narrower, wider, contradictory = (
        create_exact_fix(east_m + offset_m, north_m, radius95_m=radius_m)
        for (east_m, north_m, *_), offset_m, radius_m in zip(flight.waypoints, (5, 5, 90), (12, 30, 12), strict=False)
    )
    results = list(run_track(flight, adjusted, [narrower, wider, contradictory, REFUSAL]))
    expected = [narrower, *adjusted[1:]]
    assert [(fix.position, fix.radius95_m, fix.source) for fix in results] == [
        (fix.position, fix.radius95_m, fix.source) for fix in expected
    ]
    assert results[0].projection is adjusted[0].projection


def test_own_fix_at_nearly_the_adjusted_position_narrows_only_the_radius(run_track):
    flight = ScriptedFlight([(0, 0)], {})
    adjusted, alone = widen_fix(*create_adjusted_fixes(flight), 10), create_exact_fix(east_m=1, radius95_m=12)
    (result,) = run_track(flight, [adjusted], [alone])
    assert result.position == adjusted.position and 12 < result.radius95_m < 12.6


def test_max_radius_does_not_refuse_a_photo_that_is_located_alone(run_track):
    flight = ScriptedFlight([(0, 0)], {})
    adjusted, alone = widen_fix(*create_adjusted_fixes(flight), 20), create_exact_fix(radius95_m=12)
    assert [result.radius95_m for result in run_track(flight, [adjusted], [alone], max_radius_m=20)] == [12]


def test_interrupt_while_tracking_a_gap_yields_every_adjusted_result(run_track, monkeypatch):
    def interrupt_search(*_, **__):
        raise KeyboardInterrupt

    flight, results = ScriptedFlight(plan_northward(4)), []
    monkeypatch.setattr(flight, "locate", interrupt_search)
    first, second, _, last = create_adjusted_fixes(flight)
    with pytest.raises(KeyboardInterrupt):
        results.extend(run_track(flight, [first, second, REFUSAL, last]))
    assert [result.status for result in results] == ["fix", "fix", "no_fix", "fix"]
