"""A loopback server that offers the generated pattern as tiles, a WMS, a WMTS and a cloud-optimised GeoTIFF."""

import io
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import PIL.Image
import rasterio
from map_pattern import SITE, WORLD, sample_pattern

GDAL_NODATA_TAG = 42113
TILES = "/tiles/256/{z}/{x}/{y}.png"
WMS_LAYERS = """<WMT_MS_Capabilities version="1.1.1"><Capability><Request><GetMap><Format>image/png</Format><DCPType>
<HTTP><Get><OnlineResource xlink:href="URL/ows?"/></Get></HTTP></DCPType></GetMap></Request><Layer><SRS>EPSG:4326</SRS>
<Layer><Name>ortho</Name><BoundingBox SRS="EPSG:4326" minx="7" miny="46" maxx="9" maxy="48"/></Layer>
</Layer></Capability></WMT_MS_Capabilities>"""
WMTS_LAYER = """<Layer><Identifier>{}</Identifier><Style isDefault="true"><Identifier>plain</Identifier></Style>
<TileMatrixSetLink><TileMatrixSet>web</TileMatrixSet></TileMatrixSetLink><Format>image/png</Format>
<ResourceURL format="image/png" resourceType="tile"
template="URL/tiles/256/{{TileMatrix}}/{{TileCol}}/{{TileRow}}.png"/>
</Layer>"""
WMTS_LEVEL = """<TileMatrix><Identifier>{0}</Identifier><ScaleDenominator>{1}</ScaleDenominator>
<TopLeftCorner>-{2} {2}</TopLeftCorner><TileWidth>256</TileWidth><TileHeight>256</TileHeight>
<MatrixWidth>{3}</MatrixWidth><MatrixHeight>{3}</MatrixHeight></TileMatrix>"""
WMTS = (
    f'<Capabilities xmlns="http://www.opengis.net/wmts/1.0"><Contents>{"".join(map(WMTS_LAYER.format, ["a", "b"]))}'
    "<TileMatrixSet><Identifier>web</Identifier><SupportedCRS>urn:ogc:def:crs:EPSG::3857</SupportedCRS>"
    + "".join(WMTS_LEVEL.format(z, WORLD / 256 / 2**z / 0.00028, WORLD / 2, 2**z) for z in range(15, 20))
    + "</TileMatrixSet></Contents></Capabilities>"
)


def encode_png(pixels):
    PIL.Image.fromarray(pixels).save(content := io.BytesIO(), "PNG", compress_level=0)
    return content.getvalue()


def render_bands(site, crs, west, south, east, north, width, height):
    transform = rasterio.transform.from_bounds(west, south, east, north, width, height)
    return sample_pattern(site, crs, *(transform @ np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5)))


def render_png(*extent):
    return encode_png(render_bands(*extent).round().astype(np.uint8).transpose(1, 2, 0))


def answer_wms_query(site, query):
    if query["request"].lower() == "getcapabilities":
        return WMS_LAYERS
    box, crs = [float(value) for value in query["bbox"].split(",")], query.get("crs") or query["srs"]
    box = [box[index] for index in (1, 0, 3, 2)] if query.get("crs") == "EPSG:4326" else box
    extent = site, crs.replace("CRS:84", "OGC:CRS84"), *box, int(query["width"]), int(query["height"])
    if not query["layers"].startswith("heights"):
        return render_png(*extent)
    heights_m = (render_bands(*extent)[0] / 100 + 400).astype(np.float32)
    tags = {}
    if query["layers"] == "heights with holes":
        heights_m[heights_m < 401.3], tags = 0, {GDAL_NODATA_TAG: "0"}
    PIL.Image.fromarray(heights_m).save(content := io.BytesIO(), "TIFF", tiffinfo=tags)
    return content.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        path, query = urlsplit(self.path).path, dict(parse_qsl(urlsplit(self.path).query))
        status, body, headers = 200, self.server.override_response(self.path), {}
        if isinstance(body, int):
            status, body = body, b"no"
        elif isinstance(body, tuple):
            (status, headers), body = body, b""
        elif body:
            pass
        elif match := re.match(r"/(tiles|tms)/(\d+)/(\d+)/(\d+)/(\d+)", path):
            size, z, x, y = map(int, match.groups()[1:])
            corners = np.array([x, (y if match[1] == "tms" else 2**z - 1 - y)] * 2) + np.array([0, 0, 1, 1])
            body = render_png(self.server.site, 3857, *corners * WORLD / 2**z - WORLD / 2, size, size)
        elif path == "/cog.tif":
            body = self.server.cog.read_bytes()
            if span := re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""):
                first, last = int(span[1]), min(int(span[2]), len(body) - 1)
                status, body, headers = (
                    206,
                    body[first : last + 1],
                    {"Content-Range": f"bytes {first}-{last}/{len(body)}"},
                )
        else:
            query = {name.lower(): value for name, value in query.items()}
            body = WMTS if "WMTS" in path else answer_wms_query(self.server.site, query)
        body = body.replace("URL/", f"{self.server.url}/").encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serve_maps(tls_context=None):
    """Yield a running server. Its `override_response(path)` may return a status, a body, or a status and headers."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{server.server_port}"
        server.site, server.requests, server.override_response = SITE, [], lambda path: None
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
