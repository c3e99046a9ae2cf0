from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from geoloc import Fix
from geoloc.geometry.homography import build_translation
from geoloc.search import rematch


@pytest.mark.parametrize("reported_pitch_deg", [-90, None])
def test_oblique_photos_without_their_pitch_are_within_their_radius(locator, landscape, photograph, reported_pitch_deg):
    rng, ratios = np.random.default_rng(1), []
    for _ in range(12):
        frame, pose = photograph(*rng.uniform(-80, 80, 2), rng.uniform(0, 360), 80, rng.uniform(-58, -44))
        fix = locator.locate(replace(frame, telemetry=replace(frame.telemetry, pitch_deg=reported_pitch_deg)))
        if isinstance(fix, Fix):
            ratios.append(fix.position.compute_distance_m(landscape.plane.to_wgs84(pose.position_m)) / fix.radius95_m)
    assert len(ratios) >= 10
    assert max(ratios) < 1


def test_realignment_that_does_not_raise_the_logit_is_discarded(locator, photograph, monkeypatch):
    frame, _ = photograph()
    expected = locator.trace(frame)
    verified = expected.search_result.best.last.alignment
    drifted = replace(verified, fit=replace(verified.fit, view_to_map=build_translation(20, 20)))
    monkeypatch.setattr(rematch, "MIN_CONFIRMING_LOGIT", np.inf)
    monkeypatch.setattr(rematch, "_search_pitches", lambda *_: verified.footprint)
    monkeypatch.setattr(rematch, "_realign_view", lambda *_: drifted)
    assert locator.locate(frame).position.compute_distance_m(expected.result.position) < 0.1


def test_strong_nadir_match_is_compared_with_one_other_pitch(locator, photograph, monkeypatch):
    align_footprint = Mock(wraps=rematch.align_footprint)
    monkeypatch.setattr(rematch, "MIN_CONFIRMING_LOGIT", np.inf)
    monkeypatch.setattr(rematch, "align_footprint", align_footprint)
    assert isinstance(locator.locate(photograph()[0]), Fix)
    assert align_footprint.call_count == 1
