"""The responses and addresses of map services, against a loopback server and in this process."""

import ssl
import subprocess
import time
from email.utils import formatdate
from shutil import which

import numpy as np
import pytest
import rasterio
from map_pattern import SITE, measure_error
from map_server import TILES, serve_maps

from geoloc.errors import GeolocError
from geoloc.geometry.geodesy import LocalPlane, SearchArea
from geoloc.inputs.maps.fetch import open_cutout
from geoloc.inputs.maps.mosaic import open_map

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
WMTS = "/WMTSCapabilities.xml"


@pytest.fixture
def server():
    with serve_maps() as http_server:
        yield http_server


@pytest.fixture
def fetch_area(server, tmp_path):
    def save_cutout(path, resolution_m=0.8, layer="a", terrain=False, url=None):
        area = SearchArea(server.site.lat, server.site.lon, 100)
        with open_cutout((url or server.url) + path, area, resolution_m, layer, terrain, (0,)) as cutout:
            return cutout.save(tmp_path / "map.tif")

    return save_cutout


@pytest.mark.parametrize(
    ("path", "response"), [(TILES, 400), (TILES, 403), (TILES, (200, {})), (WMTS, 404), (WMTS, 400)]
)
def test_absent_tiles_are_masked_and_counted(server, fetch_area, tmp_path, path, response):
    server.override_response = lambda request: response if "/17/68448/" in request else None
    hole_fraction = fetch_area(path)
    assert hole_fraction == pytest.approx(0.77 / 0.96, abs=0.01)  # The area spans columns 68448.23 to 68449.19.
    with rasterio.open(tmp_path / "map.tif") as file:
        assert file.colorinterp[3].name == "alpha"
        assert (file.read_masks(1) == 0).mean() == pytest.approx(hole_fraction)
        assert file.read(1)[file.read_masks(1) > 0].min() > 20


def test_refusal_of_every_tile_is_an_error(server, fetch_area):
    server.override_response = lambda request: 403
    with pytest.raises(GeolocError, match=r"refuses every tile.*access key"):
        fetch_area(TILES)


@pytest.mark.skipif(not which("openssl"), reason="needs openssl to generate a certificate")
@pytest.mark.parametrize("path", [WMTS, TILES])
def test_self_signed_certificate_is_rejected(fetch_area, tmp_path, path):
    pem = tmp_path / "server.pem"
    options = [
        "req",
        "-x509",
        "-nodes",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-subj",
        "/CN=127.0.0.1",
    ]
    subprocess.run(["openssl", *options, "-keyout", pem, "-out", pem], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    with serve_maps(context) as tls_server:
        with pytest.raises(GeolocError, match="certificate"):
            fetch_area(path, url=tls_server.url)
        assert tls_server.requests == []


@pytest.mark.parametrize(
    ("path", "site", "expected_text"),
    [
        ("/wms?LAYERS=Ortho%202024&STYLES=a%26b&map=my%20map", SITE, "Ortho%202024"),
        ("/wms?LAYERS=ortho&CRS=CRS:84", SITE, "CRS:84"),
        ("/wms?LAYERS=ortho&CRS=EPSG:3031", LocalPlane(-77.8, 166.7), "EPSG:3031"),
        ("/tiles/256/{zoom}/{x}/{y}.png", SITE, "/17/68448/"),
        ("/tiles/256/%7Bz%7D/%7bx%7d/%7By%7D.png", SITE, "/17/68448/"),
    ],
)
def test_address_variants_are_fetched(server, fetch_area, tmp_path, path, site, expected_text):
    server.site = site
    assert fetch_area(path, layer=None) == 0
    assert any(expected_text in request for request in server.requests)
    assert not any("+" in request for request in server.requests)
    assert measure_error(open_map([tmp_path / "map.tif"]), site) < 1


@pytest.mark.parametrize("path", ["/rest/services/Ortho/MapServer", "/MapServer/?f=json", "/{level}/{x}/{y}.png"])
def test_unsupported_address_error_names_expected_form(server, fetch_area, path):
    with pytest.raises(GeolocError, match=r"\{z\}"):
        fetch_area(path)
    assert server.requests == []


def test_wms_terrain_keeps_nodata_of_responses(fetch_area, tmp_path):
    hole_fraction = fetch_area("/wms", layer="heights with holes", terrain=True)
    with rasterio.open(tmp_path / "map.tif") as file:
        heights_m = file.read(1, masked=True)
    assert heights_m.min() > 400
    assert 0.3 < hole_fraction == pytest.approx(np.mean(heights_m.mask))


@pytest.mark.parametrize(("path", "is_date"), [(TILES, False), (WMTS, True)])
def test_retry_after_is_obeyed_and_fetched_tiles_are_kept(server, fetch_area, path, is_date):
    times_by_request, deadlines = {}, []

    def limit_rate(request):
        times_by_request.setdefault(request, []).append(time.time())
        if len(times_by_request) == 4 and not deadlines:
            deadlines.append((request, int(time.time()) + 2 if is_date else time.time() + 1))
            return 429, {"Retry-After": formatdate(deadlines[0][1], usegmt=True) if is_date else "1"}
        return None

    server.override_response = limit_rate
    assert fetch_area(path, resolution_m=0.4) == 0
    [(limited_request, deadline)] = deadlines
    assert times_by_request[limited_request][1] >= deadline
    repeated = [request for request, times in times_by_request.items() if times[1:] and "/tiles/" in request]
    assert len(repeated) <= 2  # The other connection's tile may be requested again too.


def test_excessive_retry_after_is_an_error(server, fetch_area):
    server.override_response = lambda request: (429, {"Retry-After": "86400"})
    with pytest.raises(GeolocError, match="wait of 86,400 s"):
        fetch_area(TILES)
    assert len(server.requests) == 1
