"""The tracker on a live stream, where a search ends after later frames have arrived."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
from scripted_flight import ScriptedFlight, plan_northward

from geoloc import Tracker
from geoloc.tracking import pace
from geoloc.tracking import tracker as tracker_module


class BlockingFlight(ScriptedFlight):
    """A flight whose searches block until the test releases them."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, interval_s=1 / 30, **options)
        self.search_permits = threading.Semaphore(0)

    def locate(self, *arguments, **options):
        assert self.search_permits.acquire(timeout=20)
        return super().locate(*arguments)

    def track_with_results_at(self, indices):
        tracker, results = Tracker(self, live=True), []
        for index, frame in enumerate(self.list_frames()):
            if index in indices:
                self.search_permits.release()
                tracker._search.future.result()
            results.append(tracker.update(*frame))
        self.search_permits.release()
        return results


def test_late_search_result_is_propagated_to_current_frame():
    flight = BlockingFlight([(2 * n, 3 * n, 3 * n) for n in range(9)])
    results = flight.track_with_results_at({6})
    assert [getattr(result, "source", None) for result in results] == [None] * 6 + ["map", "motion", "motion"]
    assert flight.compute_errors_m(results)[6:].max() < 1 and results[6].heading_deg == pytest.approx(18, abs=1)
    assert results[6].ground_at(159.5, 119.5).lat == pytest.approx(results[6].lat, abs=1e-6)


def test_late_search_result_is_not_propagated_across_cut():
    flight = BlockingFlight(plan_northward(3, 1) + plan_northward(5, 1, east_m=250))
    errors_m = flight.compute_errors_m(flight.track_with_results_at({4, 6}))
    assert np.isnan(errors_m[:6]).all() and errors_m[6:].max() < 1


def test_late_search_result_supplies_missing_pitch():
    flight = BlockingFlight([(0, 2 * n, 0, -50) for n in range(8)])
    errors_m = flight.compute_errors_m(flight.track_with_results_at({3}))
    assert np.isnan(errors_m[:3]).all() and errors_m[3:].max() < 1


@pytest.mark.parametrize(("times_s", "expected_s"), [((0, 0.04, 2), 0.02), ((0, 1, 2), 0.5)])
def test_search_timeout_follows_frame_interval_but_ignores_lost_frames(monkeypatch, times_s, expected_s):
    flight, timeouts_s, wait = ScriptedFlight(plan_northward(3, 1)), [], tracker_module.wait
    monkeypatch.setattr(tracker_module, "wait", lambda futures, limit_s: timeouts_s.append(limit_s) or wait(futures))
    tracker = Tracker(flight, live=True)
    for (frame, _), time_s in zip(flight.list_frames(), times_s, strict=True):
        tracker.update(frame, time_s)
    assert timeouts_s[-1] == pytest.approx(expected_s)


@pytest.mark.parametrize(
    ("idle_s", "busy_s", "live"), [(0.03, 0.003, True), (0.033, 0.02, True), (0.005, 0.003, False), (0.1, 0, False)]
)
def test_real_time_detector_requires_calls_at_timestamp_rate(monkeypatch, idle_s, busy_s, live):
    clock, decisions, detector = SimpleNamespace(now_s=0), [], pace.RealTimeDetector()
    monkeypatch.setattr(pace, "monotonic", lambda: clock.now_s)
    for index in range(10):
        with detector.time_call(index / 30) as is_real_time:
            decisions.append(is_real_time)
            clock.now_s += busy_s
        clock.now_s += idle_s
    assert decisions == [False] * 2 + [live] * 8
