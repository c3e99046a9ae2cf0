"""Maps in archives, KML, GeoPDF, MBTiles and VRT."""

import sqlite3
import zipfile
from contextlib import closing

import numpy as np
import PIL.Image
import pytest
import rasterio.shutil
from map_pattern import SITE, UTM, make_scene, measure_error, measure_valid_area_m2, sample_pattern, save_raster
from rasterio import Affine

from geoloc.errors import GeolocError
from geoloc.geometry.geodesy import LocalPlane
from geoloc.inputs.maps.mosaic import open_map

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture
def sheet(tmp_path):
    bands, georeference = make_scene()
    return save_raster(tmp_path / "sheet.tif", bands, **georeference)


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content if isinstance(content, str | bytes) else content.read_bytes())
    return path


def test_zip_yields_sheets_and_skips_other_members(tmp_path, sheet):
    bands, georeference = make_scene()
    members = {
        "a/dsm.tif": save_raster(tmp_path / "dsm.tif", bands[:1].astype(np.float32), **georeference),
        "a/preview.png": save_raster(tmp_path / "preview.png", bands, "PNG"),
        "a/Zürich.TIF": sheet,
        "__MACOSX/a/._Zürich.TIF": "left by macOS",
        "terms.pdf": "",
    }
    opened_map = open_map([write_zip(tmp_path / "order.ZIP", members)])
    assert [source.path.name for source in opened_map.sources] == ["Zürich.TIF"]
    assert measure_error(opened_map) < 1


def test_zips_are_read_from_directory_or_zip(tmp_path, sheet):
    (tmp_path / "order").mkdir()
    inner = write_zip(tmp_path / "order/sheet.zip", {"sheet.tif": sheet})
    assert measure_error(open_map([inner.parent])) < 1
    assert measure_error(open_map([write_zip(tmp_path / "all.zip", {"sheet.zip": inner})])) < 1


def test_invalid_zip_error_names_cause(tmp_path, sheet):
    with pytest.raises(GeolocError, match=r"text\.zip holds no map"):
        open_map([write_zip(tmp_path / "text.zip", {"README.txt": "hello"})])
    path = write_zip(tmp_path / "cut.zip", {"sheet.tif": sheet})
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(GeolocError, match=r"cut\.zip is truncated"):
        open_map([path])


@pytest.mark.parametrize(("name", "format_name"), [("county.sid", "MrSID"), ("town.ECW", "ECW")])
def test_unsupported_format_error_names_format(tmp_path, name, format_name):
    (tmp_path / name).write_bytes(bytes(100))
    for path in (tmp_path / name, write_zip(tmp_path / "order.zip", {name: bytes(100)})):
        with pytest.raises(GeolocError, match=f"{name} is in {format_name} format"):
            open_map([path])


def write_overlay(tmp_path, name, corners_m, extent_xml):
    """Write an image of the pattern, and return its KML overlay. `corners_m` go anticlockwise from the bottom left."""
    x, y = np.meshgrid(*[(np.arange(160) + 0.5) / 160] * 2)
    east, north = np.tensordot(np.transpose(corners_m), [(1 - x) * y, x * y, x * (1 - y), (1 - x) * (1 - y)], 1)
    PIL.Image.fromarray(sample_pattern(SITE, SITE.crs, east, north).round().astype(np.uint8).transpose(1, 2, 0)).save(
        tmp_path / name
    )
    return f"<GroundOverlay><Icon><href>{name.replace(' ', '%20')}</href></Icon>{extent_xml}</GroundOverlay>"


def format_lat_lon_box(west_m, east_m, rotation=0):
    west, east, south, north = (SITE.to_wgs84(point) for point in [(west_m, 0), (east_m, 0), (0, -80), (0, 80)])
    sides = {"west": west.lon, "east": east.lon, "south": south.lat, "north": north.lat, "rotation": rotation}
    return "<LatLonBox>" + "".join(f"<{name}>{value}</{name}>" for name, value in sides.items()) + "</LatLonBox>"


def write_kmz(tmp_path, *overlays):
    namespaces = 'xmlns="http://www.opengis.net/kml/2.2" xmlns:gx="http://www.google.com/kml/ext/2.2"'
    images = {path.name: path for path in tmp_path.glob("*.png")}
    return write_zip(tmp_path / "map.kmz", {"doc.kml": f"<kml {namespaces}>{''.join(overlays)}</kml>"} | images)


def test_kmz_reads_every_overlay(tmp_path):
    halves = [
        write_overlay(
            tmp_path, f"part {x}.png", [(x, -80), (x + 80, -80), (x + 80, 80), (x, 80)], format_lat_lon_box(x, x + 80)
        )
        for x in (-80, 0)
    ]
    assert measure_error(open_map([write_kmz(tmp_path, *halves)])) < 1


def test_overlay_may_be_rotated_or_given_by_corners(tmp_path):
    rotated = [Affine.rotation(25) @ corner for corner in [(-80, -80), (80, -80), (80, 80), (-80, 80)]]
    assert (
        measure_error(
            open_map([write_kmz(tmp_path, write_overlay(tmp_path, "a.png", rotated, format_lat_lon_box(-80, 80, 25)))])
        )
        < 1
    )
    corners = [(-80, -80), (84, -75), (78, 80), (-75, 83)]
    points = " ".join(f"{point.lon},{point.lat},0" for point in map(SITE.to_wgs84, corners))
    quad = f"<gx:LatLonQuad><coordinates>{points}</coordinates></gx:LatLonQuad>"
    assert measure_error(open_map([write_kmz(tmp_path, write_overlay(tmp_path, "a.png", corners, quad))])) < 1


def test_super_overlay_is_read_at_finest_level(tmp_path):
    bands, georeference = make_scene(crs="EPSG:4326", pixel=4e-6, side=800)
    path = save_raster(tmp_path / "map.tif", bands, **georeference)
    rasterio.shutil.copy(path, tmp_path / "map.kmz", driver="KMLSUPEROVERLAY", FORMAT="PNG")
    opened_map = open_map([tmp_path / "map.kmz"])
    assert np.ptp([source.georeference.resolution_m for source in opened_map.sources]) < 0.01
    assert measure_error(opened_map) < 1


def test_sparse_super_overlay_is_completed_from_coarser_level(tmp_path):
    overlays = [
        write_overlay(
            tmp_path,
            f"{x}.png",
            [(x, -80), (x + width, -80), (x + width, 80), (x, 80)],
            format_lat_lon_box(x, x + width),
        )
        for x, width in [(-80, 80), (0, 80), (-70, 20)]
    ]
    assert measure_error(open_map([write_kmz(tmp_path, "<Region><Lod/></Region>", *overlays)])) < 1


def test_remote_overlay_is_rejected(tmp_path):
    extent_xml = format_lat_lon_box(-80, 80)
    remote = f"<GroundOverlay><Icon><href>http://127.0.0.1:9/a.png</href></Icon>{extent_xml}</GroundOverlay>"
    with pytest.raises(GeolocError, match="not a local image"):
        open_map([write_kmz(tmp_path, remote)])


@pytest.mark.parametrize("options", [{}, {"MARGIN": 30, "DPI": 300}, {"TILED": "YES", "BLOCKXSIZE": 64}])
def test_geopdf_is_read_without_margins(sheet, options):
    rasterio.shutil.copy(sheet, sheet.with_suffix(".pdf"), driver="PDF", **options)
    opened_map = open_map([sheet.with_suffix(".pdf")])
    assert opened_map.grid.resolution_m == pytest.approx(1, rel=0.02)
    assert measure_error(opened_map) < 5  # Half a pixel: PDFium snaps an image to whole ones.
    assert measure_valid_area_m2(opened_map) == pytest.approx(160**2, rel=0.02)


def test_pdf_without_map_is_rejected(tmp_path):
    PIL.Image.new("RGB", (100, 100)).save(tmp_path / "leaflet.pdf")
    (tmp_path / "cut.pdf").write_bytes((tmp_path / "leaflet.pdf").read_bytes()[:300])
    for name, cause in [("leaflet.pdf", "has no georeference"), ("cut.pdf", "is damaged")]:
        with pytest.raises(GeolocError, match=f"{name} {cause}"):
            open_map([tmp_path / name])


def test_mbtiles_with_world_bounds_is_cropped_to_tiles(sheet):
    path = sheet.with_suffix(".mbtiles")
    rasterio.shutil.copy(sheet, path, driver="MBTiles")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE metadata SET value = '-180,-85,180,85' WHERE name = 'bounds'")
    opened_map = open_map([path])
    window = opened_map.grid.at_resolution(1)
    column, row = (window.plane_to_pixels @ [*window.plane.from_wgs84(SITE.lat, SITE.lon), 1])[:2].astype(int)
    assert opened_map.read(window.window(column - 70, row - 70, 140, 140))[1].all()
    assert max(window.width, window.height) < 500
    assert np.ptp(opened_map.boxes_m.reshape(-1, 2), axis=0) == pytest.approx((window.width, window.height), abs=2)


def test_vrt_coverage_excludes_gap_between_sheets(sheet):
    sources = "".join(
        f'<SimpleSource><SourceFilename relativeToVRT="1">{sheet.name}</SourceFilename>'
        f'<SrcRect xOff="0" yOff="0" xSize="160" ySize="160"/><DstRect xOff="{x}" yOff="{x}" xSize="160" ySize="160"/>'
        "</SimpleSource>"
        for x in (0, 20_000)
    )
    transform = ",".join(map(str, make_scene(LocalPlane(47, 8))[1]["transform"].to_gdal()))
    sheet.with_suffix(".vrt").write_text(
        f'<VRTDataset rasterXSize="20160" rasterYSize="20160"><SRS>{UTM}</SRS><GeoTransform>{transform}</GeoTransform>'
        f'<VRTRasterBand dataType="Byte" band="1">{sources}</VRTRasterBand></VRTDataset>'
    )
    boxes_m = open_map([sheet.with_suffix(".vrt")]).boxes_m
    assert boxes_m[:, 2:] - boxes_m[:, :2] == pytest.approx(np.full((2, 2), 160), abs=3)
