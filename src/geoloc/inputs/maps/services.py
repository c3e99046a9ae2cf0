"""Access to map services through GDAL. Only `geoloc map fetch` uses this module."""

import math
import re
import warnings
from urllib.parse import parse_qsl, quote, urlencode, urlsplit
from xml.sax.saxutils import escape

import numpy as np
import pyproj
from pyproj.exceptions import ProjError
from rasterio.enums import ColorInterp
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError
from rasterio.io import DatasetReader

from geoloc.arrays import Array
from geoloc.errors import GeolocError, get_root_cause
from geoloc.geometry.geodesy import WGS84, LocalPlane, SearchArea

TILE_PX = 256
MAX_ZOOM = 22
MAX_LISTED_LAYERS = 12
_HALF_WORLD = math.pi * WGS84.a
_HTTP_OPTIONS = "<MaxConnections>2</MaxConnections><Timeout>60</Timeout><UserAgent>geoloc</UserAgent>"
_MISSING_TILE_CODES = "<ZeroBlockHttpCodes>200,204,400,403,404</ZeroBlockHttpCodes>"
"""The statuses of an absent tile: 200 applies to an empty body, OGC API Tiles allows 400, and S3 answers 403."""
DEFAULT_TERRAIN_NODATA = -32768
_WMTS_ELEMENTS = {"layer": "Layer", "tilematrixset": "TileMatrixSet", "style": "Style"}
"""The XML element for each parameter of the name of a WMTS subdataset."""
_WMTS_PARAMETER = re.compile(rf',({"|".join(_WMTS_ELEMENTS)})=("[^"]*"|[^,]*)')
_SET_BY_GDAL = {"service", "request", "version", "layers", "styles", "format", "transparent"}
_SET_BY_GDAL |= {"crs", "srs", "bbox", "width", "height"}


def open_service(
    address: str, area: SearchArea, resolution_m: float, layer: str | None, terrain: bool
) -> DatasetReader:
    """Open the service at `address` as one raster, at the level nearest to `resolution_m` in `area`."""
    if not re.match(r"https?://[^/\s]", address, re.IGNORECASE):
        raise GeolocError(f"{address} is no http or https address; a map on your disk needs no fetching")
    address = _normalise_placeholders(address)
    try:
        parts = urlsplit(address)
    except ValueError as error:
        raise GeolocError(f"{address} is not a valid address ({error}); copy it again") from error
    query = {name.lower(): value for name, value in parse_qsl(parts.query)}
    service, path = query.get("service", "").lower(), parts.path.lower()
    is_tiles = "{z}" in address
    if re.search(r"/(map|image)server/?$", path):
        raise GeolocError(
            f"{address} is the root of an ArcGIS service; append /tile/{{z}}/{{y}}/{{x}} if it has Web Mercator tiles, "
            "or give its WMTS or WMS address"
        )
    # GDAL would read an image's red band as heights.
    if terrain and "tif" not in (address if is_tiles else query.get("format", "tif")).lower():
        raise GeolocError("--terrain needs heights as TIFF; hillshades and heights coded as colours are not read")
    if is_tiles:
        return _open_tiles(address, area, resolution_m, terrain)
    if service == "wmts" or (not service and "wmts" in path and not path.endswith((".tif", ".tiff"))):
        return _open_nearest_level(_select_wmts_layer(address, layer), "WMTS", area, resolution_m)
    if service == "wms" or "layers" in query or ("wms" in path and not path.endswith((".tif", ".tiff"))):
        return _open_wms(address, query | ({"layers": layer} if layer else {}), area, resolution_m, terrain)
    return _open_nearest_level(f"/vsicurl/{address}", "GTiff", area, resolution_m)


def project_area_corners(area: SearchArea, crs: str) -> Array:
    """Return the corners, in `crs`, of the square around the circle `area`."""
    corners_m = area.radius_m * np.array([[-1, 1, 1, -1], [-1, -1, 1, 1]])
    to_crs = pyproj.Transformer.from_crs(LocalPlane(area.lat, area.lon).crs, crs, always_xy=True)
    corners = np.column_stack(to_crs.transform(*corners_m))
    # The square is mirrored if it wraps around the antimeridian. A polar CRS only rotates it.
    if not (np.isfinite(corners).all() and np.linalg.det(corners[[1, 3]] - corners[0]) > 0):
        raise GeolocError("the area runs off the edge of the source's world; check --around, or fetch it in parts")
    return corners


def measure_pixel_size_m(dataset: DatasetReader, area: SearchArea) -> float:
    """Return the ground size of a pixel of `dataset` at the centre of `area`."""
    first, second, _, last = project_area_corners(SearchArea(area.lat, area.lon, 0.5), dataset.crs.to_wkt())
    return math.sqrt(abs(dataset.transform.determinant / np.linalg.det([second - first, last - first])))


def get_band_colours(dataset: DatasetReader) -> tuple[ColorInterp, ...]:
    """Return the colour interpretation of each band of `dataset`, which GDAL omits on a WMTS overview."""
    if dataset.driver == "WMTS" and dataset.count == 4:
        return ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.alpha
    return tuple(dataset.colorinterp)


def _normalise_placeholders(address: str) -> str:
    """Return `address` with its tile placeholders as `{z}`, `{x}`, `{y}` or `{-y}`. Raise if any is missing."""
    address = re.sub(
        r"\$?(?:\{|%7B)(z|zoom|x|-?y|s)(?:\}|%7D)",
        lambda match: "{" + match[1].lower().replace("zoom", "z") + "}",
        address,
        flags=re.IGNORECASE,
    )
    names = set(re.findall(r"\{-?(\w+)\}", address)) - {"s"}
    if names and names != set("zxy"):
        raise GeolocError(f"{address} must have the placeholders {{z}}, {{x}} and {{y}} or {{-y}}, and no others")
    return address


def _open_dataset(name: str, driver: str, **options: int) -> DatasetReader:
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return DatasetReader(name, driver=[driver], **options)


def _open_nearest_level(name: str, driver: str, area: SearchArea, resolution_m: float) -> DatasetReader:
    """Open the overview of the dataset `name` whose pixel size is nearest to `resolution_m`."""
    with _open_dataset(name, driver) as finest:
        if not finest.crs:
            raise GeolocError("the file at that address has no CRS; download it, and index it with --crs")
        sizes_m = measure_pixel_size_m(finest, area) * np.array([1, *finest.overviews(1)])
    level = int(np.abs(np.log(sizes_m / resolution_m)).argmin())
    return _open_dataset(name, driver, **({"overview_level": level - 1} if level else {}))


def _select_wmts_layer(address: str, layer: str | None) -> str:
    """Return GDAL's XML description of `layer` of the WMTS at `address`."""
    with _open_dataset(_describe_wmts(address), "WMTS") as service:
        names = [name for key, name in service.tags(ns="SUBDATASETS").items() if key.endswith("_NAME")]
    choices = [
        {_WMTS_ELEMENTS[key]: value.strip('"') for key, value in re.findall(_WMTS_PARAMETER, name)} for name in names
    ] or [{"Layer": layer or ""}]
    layers = [choice.get("Layer", "") for choice in choices]
    if layer not in layers and (layer or len(set(layers)) > 1):
        raise _make_layer_error(layers)
    return _describe_wmts(address, **choices[layers.index(layer) if layer else 0])


def _describe_wmts(address: str, **elements: str) -> str:
    """Return GDAL's XML description of a WMTS. With a `WMTS:` name instead, GDAL would not verify certificates."""
    settings = _format_xml(GetCapabilitiesUrl=address, ZeroBlockOnServerException="true", **elements)
    return f"<GDAL_WMTS>{settings}{_MISSING_TILE_CODES}{_HTTP_OPTIONS}</GDAL_WMTS>"


def _open_wms(
    address: str, query: dict[str, str], area: SearchArea, resolution_m: float, terrain: bool
) -> DatasetReader:
    """Open the square around `area` of a WMS, with the parameters in `query`."""
    parts = urlsplit(address)
    extra_parameters = [(name, value) for name, value in parse_qsl(parts.query) if name.lower() not in _SET_BY_GDAL]
    server = parts._replace(query=urlencode(extra_parameters, quote_via=quote), fragment="").geturl()
    server += "&" if extra_parameters else "?"
    if not query.get("layers"):
        with _open_dataset(f"WMS:{server}SERVICE=WMS&REQUEST=GetCapabilities", "WMS") as service:
            raise _make_layer_error(re.findall(r"LAYERS=([^&]*)", "&".join(service.tags(ns="SUBDATASETS").values())))
    crs_name, version = query.get("crs") or query.get("srs") or "EPSG:3857", query.get("version", "1.3.0")
    crs = re.sub(r"^CRS:", "OGC:CRS", crs_name, flags=re.IGNORECASE)
    try:
        is_y_first = version >= "1.3" and _is_y_first(crs, area)
    except ProjError as error:
        raise GeolocError(
            f"the address names the CRS {crs_name}, which is not known; use one such as EPSG:3857"
        ) from error
    side_px = math.ceil(2 * area.radius_m / resolution_m / TILE_PX) * TILE_PX
    corners = project_area_corners(SearchArea(area.lat, area.lon, side_px * resolution_m / 2), crs)
    (west, south), (east, north) = corners.min(axis=0), corners.max(axis=0)
    image_format = query.get("format", "image/tiff" if terrain else "image/jpeg")
    parameters = {
        "Version": version,
        "Layers": query["layers"],
        "Styles": query.get("styles", ""),
        "CRS" if version >= "1.3" else "SRS": crs_name,
    }
    settings = _format_xml(
        ServerUrl=server,
        ImageFormat=quote(image_format),
        Transparent=str("png" in image_format).upper(),
        BBoxOrder="yxYX" if is_y_first else "xyXY",
        **{name: quote(value, safe=",:") for name, value in parameters.items()},
    )
    nodata = None
    if terrain:  # GDAL ignores the nodata tag of the responses, so one small response is read for it.
        box = (south, west, north, east) if is_y_first else (west, south, east, north)
        probe = {"service": "WMS", "request": "GetMap", "format": image_format, "bbox": ",".join(map(str, box))}
        probe |= dict.fromkeys(("width", "height"), str(TILE_PX)) | parameters
        with _open_dataset(f"/vsicurl_streaming/{server}{urlencode(probe, quote_via=quote)}", "GTiff") as response:
            nodata = DEFAULT_TERRAIN_NODATA if response.nodata is None else response.nodata
    window = _format_xml(
        UpperLeftX=west, UpperLeftY=north, LowerRightX=east, LowerRightY=south, SizeX=side_px, SizeY=side_px
    )
    return _open_dataset(_describe_service("WMS", settings, window, crs, 2 * TILE_PX, nodata), "WMS")


def _is_y_first(crs: str, area: SearchArea) -> bool:
    """Return whether the authority's axis order for `crs` is northing or latitude first."""
    # The axes' directions do not show this: in a polar CRS, both point north or both point south.
    official, x_first = (
        pyproj.Transformer.from_crs("OGC:CRS84", crs, always_xy=always_xy).transform(area.lon, area.lat)
        for always_xy in (False, True)
    )
    return not np.allclose(official, x_first, rtol=1e-12)


def _open_tiles(address: str, area: SearchArea, resolution_m: float, terrain: bool) -> DatasetReader:
    """Open the tile URL template `address` at the zoom level nearest to `resolution_m`."""
    url, nodata = re.sub(r"\{-?([xyz])\}", r"${\1}", address), DEFAULT_TERRAIN_NODATA if terrain else None
    settings = _format_xml(ServerUrl=url.replace("{s}", "a"))
    circumference_m = 2 * _HALF_WORLD * math.cos(math.radians(area.lat))
    x, y = project_area_corners(area, "EPSG:3857").mean(axis=0)

    def open_with_tile_size(tile_px: int) -> DatasetReader:
        zoom = int(np.clip(round(math.log2(circumference_m / tile_px / resolution_m)), 0, MAX_ZOOM))
        window = _format_xml(
            **dict.fromkeys(("UpperLeftX", "LowerRightY"), -_HALF_WORLD),
            **dict.fromkeys(("UpperLeftY", "LowerRightX"), _HALF_WORLD),
            TileLevel=zoom,
            TileCountX=1,
            TileCountY=1,
            YOrigin="bottom" if "{-y}" in address else "top",
        )
        return _open_dataset(_describe_service("TMS", settings, window, "EPSG:3857", tile_px, nodata), "WMS")

    dataset = open_with_tile_size(TILE_PX)
    try:
        next(dataset.sample([(x, y)]))
    except RasterioIOError as error:  # Only a tile reveals the tile size.
        dataset.close()
        if size := re.search(r"Incorrect size (\d+) x \1", get_root_cause(error)):
            return open_with_tile_size(int(size[1]))
        raise
    return dataset


def _describe_service(service: str, settings: str, window: str, crs: str, block_px: int, nodata: float | None) -> str:
    """Return GDAL's XML description of a WMS or TMS service: of heights with `nodata`, or of imagery if it is None."""
    missing_tile_codes = _MISSING_TILE_CODES if service == "TMS" else ""
    bands = _format_xml(BandsCount=4)
    if nodata is not None:
        bands = _format_xml(BandsCount=1, DataType="Float32") + f'<DataValues NoData="{nodata}"/>'
    return (
        f'<GDAL_WMS><Service name="{service}">{settings}</Service><DataWindow>{window}</DataWindow>'
        f"{_format_xml(Projection=crs, BlockSizeX=block_px, BlockSizeY=block_px)}{bands}"
        f"{missing_tile_codes}{_HTTP_OPTIONS}</GDAL_WMS>"
    )


def _format_xml(**values: object) -> str:
    return "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in values.items())


def _make_layer_error(layers: list[str]) -> GeolocError:
    """Return an error that lists the service's `layers`."""
    names = list(dict.fromkeys(layers))
    more = f" and {len(names) - MAX_LISTED_LAYERS} more" if len(names) > MAX_LISTED_LAYERS else ""
    return GeolocError(f"name one of the service's layers with --layer: {', '.join(names[:MAX_LISTED_LAYERS])}{more}")
