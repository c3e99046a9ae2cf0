"""Locating generated surveys together. The map is 500 m square, and the main survey runs off its northern edge."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from surveys import make_reader, photograph_survey, plan_survey

from geoloc import Fix, Frame, GeolocError, Locator, NoFix, RefusalCode, Telemetry, build_index
from geoloc.adjustment.evidence import BlockEvidence
from geoloc.adjustment.flight import MAX_PHOTOS
from geoloc.adjustment.graph import PhotoInfo, TieGraph
from geoloc.adjustment.mirroring import MirrorVotes
from geoloc.adjustment.ties import Tie
from geoloc.geometry.camera import Camera
from geoloc.geometry.homography import UNIT_CORNERS, apply, build_translation
from geoloc.geometry.rectify import Footprint
from geoloc.results import Failure
from geoloc.search.search import MapEvidence, VerifiedCandidate
from geoloc.synthetic.landscape import Landscape


@pytest.fixture(scope="module")
def take_survey(landscape):
    grid = landscape.grid(260, 900, 0.3)
    read = make_reader(landscape.render(grid, "autumn"), grid)
    return lambda poses, terrain=None: list(photograph_survey(read, landscape.plane, poses, terrain))


@pytest.fixture(scope="module")
def survey(take_survey):
    poses = plan_survey(2, 11, centre_m=(0, 230))
    poses = [poses[index] for index in np.random.default_rng(0).permutation(len(poses))]
    return poses, take_survey(poses)


@pytest.fixture(scope="module")
def foreign_frames():
    other = Landscape(7)
    return list(photograph_survey(other.reader("autumn"), other.plane, plan_survey(1, 9)))


@pytest.fixture(scope="module")
def results(locator, survey, foreign_frames, tmp_path_factory):
    """The survey's results, followed by those of a photo of another place and of an unreadable file."""
    (broken := tmp_path_factory.mktemp("photos") / "broken.jpg").write_text("not a photo")
    return locator.locate_photos([*survey[1], foreign_frames[0], broken])


def compute_errors_m(landscape, fixes, poses):
    assert all(isinstance(fix, Fix) for fix in fixes)
    truths = (landscape.plane.to_wgs84(pose.position_m) for pose in poses)
    return np.array([fix.position.compute_distance_m(truth) for fix, truth in zip(fixes, truths, strict=True)])


def test_every_photo_of_a_shuffled_survey_is_placed_within_its_radius(landscape, survey, results):
    poses, frames = survey
    fixes, errors_m = results[:-2], compute_errors_m(landscape, results[:-2], poses)
    assert [fix.file for fix in fixes] == [frame.name for frame in frames]
    assert np.median(errors_m) < 1.5
    assert np.mean(errors_m < [fix.camera.radius95_m for fix in fixes]) >= 0.9
    assert {fix.source for fix, pose in zip(fixes, poses, strict=True) if pose.north_m > 300} == {"ties"}
    assert "map" in {fix.source for fix in fixes} and min(fix.confidence for fix in fixes) > 0.98


def test_foreign_and_unreadable_photos_do_not_join_the_block(results):
    assert [type(result) for result in results[-2:]] == [NoFix, Failure]


def test_radii_grow_with_the_distance_from_control(survey, results):
    norths_m = np.array([pose.north_m for pose in survey[0]])
    near, far = results[np.abs(norths_m - 180).argmin()], results[norths_m.argmax()]
    assert far.radius95_m > near.radius95_m
    assert far.ground_at(200, 150).radius95_m > near.ground_at(200, 150).radius95_m


def test_ground_at_is_accurate_and_pixel_at_inverts_it(landscape, survey, results):
    errors_m = []
    for pose, frame, fix in zip(*survey, results, strict=False):
        point, unit_to_plane = fix.ground_at(39.5, 59.5), Camera(frame.intrinsics, pose).unit_to_plane
        expected_m = apply(unit_to_plane, np.array([0.1, 0.2]))
        errors_m.append(np.linalg.norm(landscape.plane.from_wgs84(point.lat, point.lon) - expected_m))
        assert fix.pixel_at(point.lat, point.lon) == pytest.approx((39.5, 59.5), abs=0.2)
        assert point.altitude_m is None and fix.altitude_m is None
    assert np.median(errors_m) < 1


def test_independent_photos_off_the_map_are_refused(locator, survey):
    off_map = [frame for pose, frame in zip(*survey, strict=True) if pose.north_m > 345]
    assert {result.status for result in locator.locate_photos(off_map[:2], independent=True)} == {"no_fix"}


def test_oblique_survey_is_placed_without_its_pitch(landscape, locator, take_survey):
    poses = plan_survey(1, 8, height_m=50, pitch_deg=-50)
    fixes = locator.locate_photos(take_survey(poses))
    assert compute_errors_m(landscape, fixes, poses).max() < 3
    assert all(fix.ties and fix.tilt_deg == pytest.approx(40, abs=7) for fix in fixes)


@pytest.mark.parametrize(("pitch_deg", "hfov_deg"), [(-50, 35), (-50, 140), (-84, 35)])
def test_survey_solves_for_a_wrong_field_of_view(landscape, locator, take_survey, pitch_deg, hfov_deg):
    poses = plan_survey(1, 6, height_m=50, pitch_deg=pitch_deg)
    telemetry = Telemetry(height_m=50, heading_deg=0, pitch_deg=pitch_deg, hfov_deg=hfov_deg)
    fixes = locator.locate_photos(frames := take_survey(poses), telemetry=telemetry)
    assert compute_errors_m(landscape, fixes, poses).max() < 3
    assert fixes[0].camera.intrinsics.focal_length == pytest.approx(frames[0].intrinsics.focal_length, rel=0.07)


def test_radii_cover_a_survey_that_is_cropped_off_centre(landscape, locator, take_survey):
    poses = plan_survey(1, 6, height_m=110)
    cropped = [Frame(frame.image[:170, :230].copy(), frame.telemetry) for frame in take_survey(poses)]
    fixes = locator.locate_photos(cropped, telemetry=Telemetry(height_m=110, heading_deg=0))
    assert all(fix.ties for fix in fixes)
    assert (compute_errors_m(landscape, fixes, poses) < [fix.camera.radius95_m for fix in fixes]).all()


def test_terrain_model_gives_the_cameras_altitudes(landscape, map_path, take_survey, tmp_path):
    dem = landscape.write_dem(tmp_path / "dem.tif", landscape.grid(500, 500, 5), 60)
    build_index(map_path, tmp_path / "index", dem=dem)
    poses, terrain = plan_survey(2, 5), landscape.terrain(60)
    fixes = Locator.open(tmp_path / "index").locate_photos(take_survey(poses, terrain))
    assert compute_errors_m(landscape, fixes, poses).max() < 3
    expected_m = [pose.height_m + terrain(pose.position_m[None])[0] for pose in poses]
    assert [fix.altitude_m for fix in fixes if fix.ties] == pytest.approx(expected_m, abs=4)


def test_searches_correct_the_drift_of_an_oblique_strip_over_hills(landscape, locator, take_survey, monkeypatch):
    # Only the first photos can be verified at their predicted poses. Uncorrected, the last one drifts by about 50 m.
    def verify_first_photos(self, frame, footprint, check_mirror, verify_footprint=Locator.verify_footprint):
        return verify_footprint(self, frame, footprint, check_mirror) if int(frame.name[:4]) < 6 else MapEvidence()

    monkeypatch.setattr(Locator, "verify_footprint", verify_first_photos)
    poses = plan_survey(1, 24, height_m=45, pitch_deg=-45, centre_m=(0, -40))
    frames = take_survey(poses, lambda points_m: 20 * np.sin(points_m[:, 1] / 70))
    fixes = locator.locate_photos(frames, telemetry=Telemetry(height_m=45, heading_deg=0, pitch_deg=-45))
    errors_m = compute_errors_m(landscape, fixes, poses)
    assert errors_m.max() < 15 and np.mean(errors_m < [fix.camera.radius95_m for fix in fixes]) >= 0.9


def test_radii_cover_a_focal_length_that_hills_have_biased(landscape, locator, take_survey):
    poses = plan_survey(1, 30, height_m=45, pitch_deg=-45, centre_m=(0, -40))[:20]
    frames = take_survey(poses, lambda points_m: 25 * np.sin(points_m[:, 1] / 70))
    fixes = locator.locate_photos(frames, telemetry=Telemetry(height_m=45, heading_deg=0, pitch_deg=-45))
    assert (compute_errors_m(landscape, fixes, poses) < [fix.radius95_m for fix in fixes]).all()


def test_radii_cover_cameras_over_a_slope_with_no_terrain_model(landscape, locator, take_survey):
    poses = plan_survey(1, 6, pitch_deg=-70)
    frames = take_survey(poses, lambda points_m: 0.2 * points_m[:, 1])
    fixes = locator.locate_photos(frames, telemetry=Telemetry(pitch_deg=-70))
    assert (compute_errors_m(landscape, fixes, poses) < [fix.camera.radius95_m for fix in fixes]).all()


@pytest.mark.parametrize(
    ("mirrored", "matched", "expected"),
    [
        ({0}, {1, 2, 3}, {0, 1, 2, 3, 6}),
        ({0}, {1, 2, 4, 5}, {0, 1, 2, 3}),
        ({0, 1, 2}, {4, 5}, {0, 1, 2, 3, 6}),
        (set(), set(), set()),
    ],
)
def test_mirrored_votes_refuse_their_component_and_unconfirmed_photos_of_the_camera(mirrored, matched, expected):
    info = PhotoInfo.from_frame(Frame(np.zeros((8, 8, 3), np.uint8)), None)
    ties = [Tie(pair, np.zeros((2, 0)), np.zeros((2, 0, 2)), 0) for pair in [(0, 1), (1, 2), (2, 3), (4, 5)]]
    refused = MirrorVotes(mirrored, matched).find_mirrored_photos(TieGraph(dict.fromkeys(range(7), info), ties))
    assert refused - {4, 5} == expected and refused.isdisjoint(matched & {4, 5})


@pytest.mark.parametrize(
    ("mirrored", "unmirrored", "expected"),
    [(set(), {0, 1, 2, 3}, False), ({9}, {0, 1, 2, 3}, False), ({4}, {0, 1, 2, 3}, True), (set(), {0, 1, 2, 9}, True)],
)
def test_only_a_components_own_unanimous_votes_end_its_mirror_checks(mirrored, unmirrored, expected):
    assert MirrorVotes(mirrored, unmirrored=unmirrored).may_be_mirrored(set(range(6))) is expected


def test_mirrored_survey_gets_no_fix(locator, survey):
    frames = [frame for pose, frame in zip(*survey, strict=True) if pose.north_m < 160]
    mirrored = [replace(frame, image=cv2.flip(frame.image, 1)) for frame in frames]
    assert {result.status for result in locator.locate_photos(mirrored)} == {"no_fix"}


def force_search_results(monkeypatch, get_trace):
    """Replace each photo's own search by `get_trace(index, search)`, where `search()` runs the real one."""
    trace_photo = Locator.trace

    def force_trace(locator, frame, *arguments, **options):
        return get_trace(int(frame.name[:4]), lambda: trace_photo(locator, frame, *arguments, **options))

    monkeypatch.setattr(Locator, "trace", force_trace)


def refuse_trace(trace, candidates=()):
    return replace(trace, result=NoFix.from_code(RefusalCode.NO_MATCH), evidence=MapEvidence(list(candidates)))


@pytest.fixture(scope="module")
def false_fix(locator, photograph):
    """A search result of overwhelming confidence, far from every survey."""
    trace = locator.trace(photograph(170, -170, height_m=70)[0])
    return replace(trace, evidence=MapEvidence([VerifiedCandidate(trace.result.matches, 50)]))


@pytest.mark.parametrize("photo_count", [7, 9], ids=["full searches", "quick searches"])
def test_false_fix_in_a_block_is_overruled(landscape, locator, take_survey, false_fix, monkeypatch, photo_count):
    force_search_results(monkeypatch, lambda index, search: false_fix if index in (2, 3, 4) else search())
    poses = plan_survey(1, photo_count)
    assert compute_errors_m(landscape, locator.locate_photos(take_survey(poses)), poses).max() < 3


@pytest.mark.parametrize("photo_count", [6, 9], ids=["full searches", "quick searches"])
def test_one_false_fix_does_not_carry_a_block_off_the_map(locator, foreign_frames, false_fix, monkeypatch, photo_count):
    force_search_results(monkeypatch, lambda index, _: false_fix if index == 2 else refuse_trace(false_fix))
    assert {result.status for result in locator.locate_photos(foreign_frames[:photo_count])} == {"no_fix"}


def test_candidates_too_weak_alone_are_accepted_when_they_agree(landscape, locator, take_survey, monkeypatch):
    def weaken_result(_, search):
        trace = search()
        return refuse_trace(trace, [replace(candidate, log_odds=-4) for candidate in trace.evidence.candidates[:1]])

    force_search_results(monkeypatch, weaken_result)
    poses = plan_survey(2, 12)
    assert compute_errors_m(landscape, locator.locate_photos(take_survey(poses)), poses).max() < 3


def test_overlapping_matches_count_as_one_piece_of_evidence():
    def is_accepted(spacing_m):
        evidence = BlockEvidence()
        for index in range(5):
            unit_to_plane = build_translation(index * spacing_m, 0) @ np.diag([100, -100, 1])
            points_m = apply(unit_to_plane, 0.25 + UNIT_CORNERS / 2)
            evidence.add_match(50, Footprint(unit_to_plane, np.zeros(2)), points_m, is_seed=index == 0)
        evidence.update_score()
        return evidence.is_accepted

    assert (is_accepted(2), is_accepted(100)) == (False, True)


def test_too_many_photos_and_a_single_path_are_refused(locator):
    with pytest.raises(GeolocError, match="20,000"):
        locator.locate_photos([Frame(np.zeros((8, 8, 3), np.uint8))] * (MAX_PHOTOS + 1))
    with pytest.raises(GeolocError, match="list of photos"):
        locator.locate_photos("photos")
    assert locator.locate_photos([]) == []


def test_photos_of_one_spot_that_are_located_alone_are_adjusted_together(landscape, locator, take_survey):
    poses = [plan_survey(1, 1, centre_m=(3 * index, 0), seed=index)[0] for index in range(3)]
    fixes = locator.locate_photos(take_survey(poses))
    assert compute_errors_m(landscape, fixes, poses).max() < 3
    assert [(fix.source, len(fix.ties.neighbours)) for fix in fixes] == [("map", 2)] * 3
