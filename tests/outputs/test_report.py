import csv
import re
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import PIL.Image
import pyogrio
import pytest
import shapely
from exact_fix import PLANE, create_exact_fix

from geoloc.geometry.geodesy import LatLon, LocalPlane
from geoloc.geometry.grid import Grid
from geoloc.geometry.lens import Lens
from geoloc.geometry.pixels import SourcePixels
from geoloc.outputs.crs import get_utm_zone
from geoloc.outputs.formats.tables import escape_formula
from geoloc.outputs.report import flight
from geoloc.outputs.report.flight import ReportWriter
from geoloc.outputs.source import SourceImage
from geoloc.results import Failure, NoFix, RefusalCode, TiePoints, build_fix

GRID = Grid(PLANE, 4, -400, 400, 200, 200)
PHOTO = np.full((300, 400, 3), 200, np.uint8)
SCRIPT_FILE_NAME = "<script>document.title='run'</script>.jpg"
FIND_MAGENTA_PIXEL = """import("dom").then(async ({ byId, createCanvas, loadImage }) => {
  const image = await loadImage(byId("photo-image").getAttribute("href")), { width, height } = image;
  const context = createCanvas(width, height).getContext("2d");
  context.drawImage(image, 0, 0);
  const pixels = context.getImageData(0, 0, width, height).data;
  const getScore = (index) => pixels[4 * index] + pixels[4 * index + 2] - 2 * pixels[4 * index + 1];
  let best = 0;
  for (let index = 0; index < width * height; index++) if (getScore(index) > getScore(best)) best = index;
  return [(best % width + 0.5) / width, (Math.floor(best / width) + 0.5) / height];
})"""
"""Evaluates to the position of the most magenta pixel in the photo pane's image, as fractions of its size."""


def create_adjusted_fix():
    """Return a fix with lens distortion, over relief that has no datum. Its homography is off by several metres."""
    flat = create_exact_fix(-50, 120)
    camera = replace(flat.camera, intrinsics=replace(flat.camera.intrinsics, distortion=-0.1))
    ground = replace(
        flat.projection.ground, unit_to_plane=flat.unit_to_plane, relief=lambda points_m: 0.1 * (points_m[:, 0] + 50)
    )
    return replace(build_fix(camera, ground, flat.pixels, inliers=80, source="ties"), file="adjusted.jpg")


FIXES = [
    create_exact_fix(100, 50, heading_deg=0),
    create_exact_fix(-100, 0, pitch_deg=-20),
    create_exact_fix(0, -200, pitch_deg=-55, terrain=lambda points_m: 500 + 20 * np.sin(points_m[:, 0] / 40)),
    create_adjusted_fix(),
]


def read_map(window):
    return np.full((window.height, window.width, 3), 90, np.uint8), np.ones((window.height, window.width), bool)


def write_report(path, entries, photo_count=0):
    with closing(ReportWriter(path, read_map, GRID, photo_count)) as page:
        for result, image in entries:
            page.write(result, SourceImage(decoded=image))
        page.finish_file(interrupted=False)
    return path.read_text("utf-8")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    entries = [
        *((fix, PHOTO) for fix in FIXES),
        (
            NoFix(
                file=SCRIPT_FILE_NAME,
                code=RefusalCode.NO_MATCH,
                reason="only <b>water</b>",
                best_guess=create_exact_fix(200, 200).unit_to_plane,
            ),
            PHOTO,
        ),
        (Failure(file="c.jpg", reason="truncated"), None),
        (create_exact_fix(lat=None, lon=None, height_m=None), None),
    ]
    write_report(path := tmp_path_factory.mktemp("report") / "report.html", entries, len(entries))
    return path


@pytest.fixture
def report(browser, page):
    """The browser, showing `page` with no spots."""
    browser.open_page(page)
    while browser.evaluate_script("localStorage.length"):  # Chromium may reload the page before it commits `clear`.
        browser.evaluate_script("localStorage.clear()")
        browser.open_page(page)
    return browser


def call_coordinates(browser, call):
    return browser.evaluate_script(f"import('coordinates').then((module) => module.{call})")


def read_spot_names(browser):
    return browser.evaluate_script("[...document.querySelectorAll('#spot-list button')].map((item) => item.innerText)")


def read_position(browser):
    return LatLon(*map(float, browser.read_property("#degrees", "value").split(",")))


def test_report_escapes_reasons_and_embeds_all_resources(page):
    text = page.read_text("utf-8")
    assert "5 of 7 photos located" in text
    assert "only &lt;b&gt;water&lt;/b&gt;" in text
    assert "truncated" in text
    assert {uri[:11] for uri in re.findall(r'(?:src|href)="([^"]*)', text)} == {"data:image/"}


def test_legend_lists_only_the_markers_in_use(page, tmp_path):
    def find_legend_markers(text):
        return re.findall(r'<i class="(camera|ties|centre|motion)">', text)

    assert find_legend_markers(page.read_text("utf-8")) == ["camera", "ties", "centre"]
    assert find_legend_markers(
        write_report(tmp_path / "report.html", [(create_exact_fix(lat=None, lon=None), None)])
    ) == ["centre"]


def test_report_draws_a_line_between_tied_photos_and_names_each_source(tmp_path):
    # Photo 1 has no result, as after an interrupt.
    neighbours = {0: (1, 2), 2: (0, 3), 3: (2,)}
    with closing(ReportWriter(tmp_path / "report.html", read_map, GRID, 4)) as writer:
        for index, tied in neighbours.items():
            ties = TiePoints(tied, np.empty((0, 2)), np.empty((0, 3)))
            fix = create_exact_fix(10 * index + 5, 7, ties=ties, source="ties" if index else "map")
            writer.write(fix, SourceImage(photo_index=index))
        writer.finish_file(interrupted=True)
    text = (tmp_path / "report.html").read_text("utf-8")
    assert re.search(r'id="ties" d="([^"]*)', text)[1] == "M5.00 -7.00L25.00 -7.00M25.00 -7.00L35.00 -7.00"
    assert re.findall(r'<td class="fix">(\w+)', text) == ["map", "ties", "ties"]
    assert "1 from the map, 2 from ties" in text


def test_footprint_of_an_adjusted_photo_follows_its_projection(tmp_path):
    fix = create_adjusted_fix()
    outline = re.search(r'data-outline="([^"]*)', write_report(tmp_path / "report.html", [(fix, None)]))[1]
    outline_m = np.array(re.findall(r"-?[\d.]+", outline), float).reshape(-1, 2) * (1, -1)
    assert abs(fix.projection.to_unit(outline_m) - 0.5).max(axis=1) == pytest.approx(0.5, abs=0.001)


@pytest.mark.parametrize("width", [1280, 360])
def test_click_in_a_photo_gives_its_ground_coordinates(browser, report, width):
    browser.resize_viewport(width)
    assert browser.evaluate_script("document.documentElement.scrollWidth") <= width
    for row, fix in enumerate(FIXES, 1):
        browser.click_element(f"tbody tr:nth-child({row})")
        browser.click_element("#photo-image", 0.83, 0.41)
        expected = fix.ground_at(0.83 * 400 - 0.5, 0.41 * 300 - 0.5)
        lat, lon, radius_m = map(float, re.findall(r"-?[\d.]+", browser.read_property("#link", "value")))
        assert LatLon(lat, lon).compute_distance_m(expected) < (3 if fix.projection.terrain else 0.2)
        assert expected.radius95_m <= radius_m < 1.5 * expected.radius95_m + 1
        assert browser.read_property("#degrees", "value") == f"{lat:.6f}, {lon:.6f}"
        circle = browser.evaluate_script(
            "{const {x, y, width} = window['spot-circle'].getBBox(); [x + width / 2, -y - width / 2]}"
        )
        assert circle == pytest.approx(PLANE.from_wgs84(lat, lon), abs=0.2)
    browser.click_element("tbody tr:nth-child(2)")
    browser.click_element("#photo-image", 0.5, 0.05)
    assert browser.read_property("#note", "textContent").startswith("That spot shows no ground")
    assert len(read_spot_names(browser)) == len(FIXES)
    assert not browser.errors


def test_clicked_point_can_be_copied_and_saved_as_an_image(browser, report, tmp_path):
    browser.evaluate_script("document.oncopy = () => (window.copied = String(getSelection()))")
    browser.click_element("#photo-image", 0.25, 0.5)
    browser.click_element("[data-copy=mgrs]")
    assert re.fullmatch(r"19H CC \d{5} \d{5}", browser.evaluate_script("copied"))
    saved = browser.download_file("#save", tmp_path)
    assert saved.match("Spot_1_-33.49*.jpg")
    blue, green, red = cv2.split(cv2.imread(str(saved))[:600])
    assert np.argwhere((green < 100) & (red > 200) & (blue > 150)).mean(axis=0) == pytest.approx([300, 200], abs=2)


def test_no_fix_shows_an_unconfirmed_guess_without_coordinates(browser, report):
    assert "UNCONFIRMED" not in browser.evaluate_script("document.body.innerText")
    browser.click_element("tbody tr:nth-child(5)")
    browser.click_element("#photo-image")
    assert browser.evaluate_script("document.body.innerText").count("UNCONFIRMED") == 2
    assert (read_spot_names(browser), browser.read_property("#name", "textContent")) == ([], SCRIPT_FILE_NAME)
    assert browser.read_property("#guess-shape", "getBBox().x") > 100
    assert browser.evaluate_script("document.title") == "geoloc: 5 of 7 located"


@pytest.mark.parametrize(
    ("lat", "lon", "square"),
    [
        (38.8895, -77.0353, "18S UJ"),
        (-33.8568, 151.2153, "56H LH"),
        (-17, 179.99, "60K ZG"),
        (48.8583, 2.2945, "31U DQ"),
    ],
)
def test_javascript_projections_agree_with_proj(browser, page, lat, lon, square):
    browser.open_page(page)
    easting, northing = (
        int(metres) % 100_000 for metres in get_utm_zone(LatLon(lat, lon)).project_point(LatLon(lat, lon))
    )
    assert call_coordinates(browser, f"toMgrs({{lat: {lat}, lon: {lon}}})") == f"{square} {easting:05} {northing:05}"
    distant_point = LatLon(**call_coordinates(browser, f"toDegrees(30000, -20000, {{lat: {lat}, lon: {lon}}})"))
    assert distant_point.compute_distance_m(LocalPlane(lat, lon).to_wgs84(np.array([30000, -20000]))) < 0.01


@pytest.mark.parametrize(
    ("lat", "lon", "expected"),
    [(46.96057, 9.56012, "46°57.634′N 009°33.607′E"), (-0.5, -179.9999999, "00°30.000′S 180°00.000′W")],
)
def test_degrees_and_minutes_are_padded_and_carry_when_rounded(report, lat, lon, expected):
    assert call_coordinates(report, f"formatDegreesMinutes({{lat: {lat}, lon: {lon}}})") == expected


def test_spots_stay_across_pictures_and_reloads_and_can_be_moved_and_restored(report, page):
    for row in (1, 3):
        report.click_element(f"tbody tr:nth-child({row})")
        report.click_element("#photo-image", 0.3, 0.6)
        report.type_text("#spot-name", f"row {row}")
    report.open_page(page)
    report.click_element("#spot-list button:nth-child(2)")
    assert (read_spot_names(report), report.read_property("tr.selected", "rowIndex")) == (["row 1", "row 3"], 3)
    report.click_element("#spot-list button")
    report.click_element("#move")
    report.click_element("#photo-image", 0.5, 0.25)
    assert read_position(report).compute_distance_m(FIXES[0].ground_at(199.5, 74.5)) < 0.3
    report.click_element("#delete")
    assert read_spot_names(report) == ["row 3"]
    report.click_element("#undo")
    report.open_page(page)
    report.wait_for_text("#spot-list")
    assert (read_spot_names(report), report.errors) == (["row 1", "row 3"], [])


def test_spot_is_marked_in_another_picture_that_shows_it(browser, tmp_path):
    fixes = [create_exact_fix(0, 0, file="a.jpg"), create_exact_fix(-20, -60, 30, pitch_deg=-50, file="b.jpg")]
    write_report(path := tmp_path / "report.html", [(fix, PHOTO) for fix in [*fixes, FIXES[0]]], 3)
    browser.open_page(path)
    browser.click_element("#photo-image", 0.45, 0.55)
    position = read_position(browser)
    browser.click_element("#next")
    marker_px = re.findall(r"[\d.]+", browser.read_property("#photo-spots .elsewhere", "getAttribute('transform')"))
    assert np.array(marker_px, float) - 0.5 == pytest.approx(fixes[1].pixel_at(position.lat, position.lon), abs=0.5)


def test_spot_names_stay_text_in_every_format(report, tmp_path):
    names = ['=HYPERLINK("x"),;@a', "</name><img src=x onerror=alert(1)>&é\x01"]
    positions = []
    for x_fraction, name in zip((0.3, 0.7), names, strict=True):
        report.click_element("#photo-image", x_fraction)
        report.type_text("#spot-name", name)
        positions += [read_position(report).lon, read_position(report).lat]
    for extension in ("gpx", "kml"):
        metadata, _, points, fields = pyogrio.raw.read(
            report.download_file(f"[data-format={extension}]", tmp_path), layer=0
        )
        read_names = fields[[name.lower() for name in metadata["fields"]].index("name")]
        assert list(read_names) == [name.replace("\x01", "\ufffd") for name in names]
        assert shapely.get_coordinates(shapely.from_wkb(points)).ravel() == pytest.approx(positions, abs=1e-6)
    with report.download_file("[data-format=csv]", tmp_path).open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == [escape_formula(name) for name in names]
    assert [float(row[axis]) for row in rows for axis in ("lon", "lat")] == pytest.approx(positions, abs=1e-6)
    assert (report.read_property("#viewer img[src=x]", "src"), report.errors) == (None, [])


@pytest.mark.parametrize("lens", [None, Lens((0.7, 0.7), radial=(-0.15, 0.03))], ids=["pinhole", "barrel"])
def test_chosen_original_shows_a_small_target_at_its_ground_position(browser, landscape, tmp_path, monkeypatch, lens):
    monkeypatch.setattr(flight, "PHOTO_SIDE_RANGE_PX", (400, 400))
    original = cv2.resize(landscape.render(landscape.grid(100, 75, 0.5)), (2400, 1800))
    original[299:302, 1999:2002] = 255, 0, 255
    paths = [tmp_path / directory / "a.png" for directory in ("flight", "other")]
    for path, image in zip(paths, [original, original[::-1]], strict=True):
        path.parent.mkdir()
        PIL.Image.fromarray(image).save(path, compress_level=1)
    fix = create_exact_fix(file="a.png", pixels=SourcePixels(2400, 1800, lens))
    with closing(ReportWriter(tmp_path / "report.html", read_map, GRID, 1)) as writer:
        writer.write(fix, SourceImage(paths[0], lens=lens))
        writer.finish_file(interrupted=False)
    browser.open_page(tmp_path / "report.html")
    browser.choose_files("#original-files", paths[1:])
    browser.wait_for_text("#resolution", "a different photo")
    browser.choose_files("#original-files", paths[:1])
    browser.wait_for_text("#resolution", "2400 × 1800")
    fractions = browser.evaluate_script(FIND_MAGENTA_PIXEL)
    assert fractions == pytest.approx(fix.pixels.to_unit(np.array([2000, 300])), abs=2 / 2400)
    browser.click_element("#photo-image", *fractions)
    assert read_position(browser).compute_distance_m(fix.ground_at(2000, 300)) < 0.3


def test_track_line_breaks_at_a_gap_and_adds_few_bytes_per_frame(tmp_path):
    results = [create_exact_fix(step, time_s=step / 30) for step in range(300)]
    results[100] = NoFix(code=RefusalCode.UNLINKED, reason="lost", time_s=100 / 30)
    page = write_report(tmp_path / "report.html", [(result, None) for result in results])
    line = re.search(r'id="track" d="([^"]*)', page)[1]
    assert (line.count("M"), line.count("L")) == (2, 297)
    assert len(page) - len(write_report(tmp_path / "report.html", [(results[0], None)])) < 300 * 400


def test_long_video_embeds_evenly_spaced_frames(tmp_path, monkeypatch):
    monkeypatch.setattr(flight, "MAX_VIDEO_FRAME_COUNT", 4)
    page = write_report(
        tmp_path / "report.html", [(create_exact_fix(time_s=step), PHOTO[:30, :40]) for step in range(15)]
    )
    assert re.findall(r'id="picture-(\d+)', page) == ["0", "4", "8", "12"]
    assert page.count("<tr data-point") == 15
