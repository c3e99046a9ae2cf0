"""How a long batch adapts its search to a sample of its photos."""

from dataclasses import replace

import cv2
import pytest

from geoloc import Fix
from geoloc.batch import MIN_SAMPLED_BATCH_SIZE, BatchSearch, Job, locate_independently
from geoloc.runtime.threads import limit_threads

WRONG_HEADING, WRONG_HEADING_AND_HEIGHT = {"heading_deg": 220}, {"heading_deg": 220, "height_m": 300}


@pytest.fixture(scope="module")
def locate_batch(locator, photograph, tmp_path_factory):
    frame, _ = photograph()
    cv2.imwrite(str(path := tmp_path_factory.mktemp("batch") / "photo.png"), frame.image[..., ::-1])

    def run_batch(overrides, threads=None, count=MIN_SAMPLED_BATCH_SIZE, unreadable=()):
        """Return whether each photo gets a fix, with telemetry `overrides` by index. Eight indices form a sample."""
        paths = [path.with_name("missing.png") if index in unreadable else path for index in range(count)]
        jobs = [Job(paths[index], replace(frame.telemetry, **overrides.get(index, {}))) for index in range(count)]
        with limit_threads(threads):
            return [isinstance(located.result, Fix) for located in locate_independently(BatchSearch(locator, jobs))]

    return run_batch


@pytest.mark.parametrize("threads", [1, None])
def test_batch_relaxes_only_one_prior_when_sample_confirms_telemetry(locate_batch, threads):
    fixes = locate_batch(
        {1: WRONG_HEADING, 3: {"height_m": 300}, 5: {"pitch_deg": -30}, 7: WRONG_HEADING_AND_HEIGHT}, threads
    )
    assert [index for index, is_fix in enumerate(fixes) if not is_fix] == [7]


def test_batch_relaxes_all_priors_when_sample_contradicts_telemetry(locate_batch):
    assert all(locate_batch({0: WRONG_HEADING, 2: WRONG_HEADING_AND_HEIGHT, 7: WRONG_HEADING_AND_HEIGHT}))


def test_batch_relaxes_all_priors_when_sample_has_no_fix(locate_batch):
    assert all(locate_batch(dict.fromkeys([*range(0, MIN_SAMPLED_BATCH_SIZE, 2), 7], WRONG_HEADING_AND_HEIGHT)))


def test_batch_trusts_telemetry_when_further_sample_confirms_it(locate_batch):
    # The first sample is every third photo. The first one with readable photos is 1, 4, 7 and so on.
    fixes = locate_batch({2: WRONG_HEADING_AND_HEIGHT}, count=24, unreadable=range(0, 24, 3))
    assert [index for index, is_fix in enumerate(fixes) if not is_fix and index % 3] == [2]


def test_search_that_is_not_final_runs_once(locator, photograph):
    frame, _ = photograph()
    search = BatchSearch(locator, [Job(frame, frame.telemetry)])
    (first,), (second,) = search.search_photos([0]), search.search_photos([0])
    assert isinstance(first.result, Fix)
    assert second is first
