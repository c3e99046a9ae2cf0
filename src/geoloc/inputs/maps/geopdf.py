"""Rendering of a GeoPDF's map to a GeoTIFF. The GDAL in rasterio's wheels can write PDF, but not read it."""

import math
from contextlib import closing
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pypdf
import pypdfium2 as pdfium
import pyproj
import rasterio
from pypdf.errors import DependencyError, PyPdfError
from pyproj.exceptions import ProjError
from rasterio.windows import Window

from geoloc.arrays import Matrix, Points
from geoloc.errors import GeolocError
from geoloc.geometry.homography import apply, build_translation
from geoloc.inputs.maps.georeference import NoGeoreferenceError

MAX_PIXELS = 400e6
"""This bounds memory use, because PDFium decodes each image of a page in full."""
STRIP_PX = 1024
_UNIT_SQUARE = [0, 0, 0, 1, 1, 1, 1, 0]


def convert_geopdf(path: Path, directory: Path) -> Path:
    """Render the largest map in the PDF at `path` to a GeoTIFF in `directory`, and return its path.

    The page margins are cropped, and the resolution is that of the embedded imagery.
    """
    output_path = directory / f"{path.stem}.tif"
    try:
        page_index, viewport = _find_largest_viewport(path)
        with closing(pdfium.PdfDocument(path.read_bytes())) as document:
            _render_geotiff(path, document[page_index], *_parse_georeference(viewport), output_path)
    except (PyPdfError, DependencyError, pdfium.PdfiumError, ProjError, KeyError, ValueError) as error:
        raise GeolocError(f"{path} is damaged, locked or not a PDF; fetch or export it again ({error})") from error
    return output_path


def _find_largest_viewport(path: Path) -> tuple[int, Any]:
    """Return the page index and the ISO 32000 viewport of the largest map. Smaller maps are insets."""
    pages: Any = pypdf.PdfReader(path).pages
    viewports = [
        (page_index, viewport.get_object())
        for page_index, page in enumerate(pages)
        if "/VP" in page
        for viewport in page["/VP"]
    ]
    if maps := [
        (page_index, viewport)
        for page_index, viewport in viewports
        if "/Measure" in viewport and "/GPTS" in viewport["/Measure"]
    ]:
        return max(maps, key=lambda item: np.ptp(_parse_points(item[1]["/BBox"]), axis=0).prod())
    if any("/LGIDict" in page for page in pages):
        raise GeolocError(f"{path} has TerraGo's older georeference, which is not read; save it as a GeoTIFF in QGIS")
    raise NoGeoreferenceError(f"{path} has no georeference; use a GeoPDF or a GeoTIFF, or georeference it in QGIS")


def _parse_georeference(viewport: Any) -> tuple[pyproj.CRS, Matrix, Points]:
    """Return the CRS of `viewport`, the page-to-CRS transform, and the map's outline on the page."""
    measure, (first, last) = viewport["/Measure"], _parse_points(viewport["/BBox"])
    system = measure["/GCS"]
    crs = pyproj.CRS(int(system["/EPSG"]) if "/EPSG" in system else str(system["/WKT"]))
    points, outline = (
        first + _parse_points(measure[name] if name in measure else _UNIT_SQUARE) * (last - first)  # noqa: SIM401, `get` leaves references unresolved.
        for name in ("/LPTS", "/Bounds")
    )
    lat, lon = _parse_points(measure["/GPTS"]).T
    projected = np.column_stack(pyproj.Transformer.from_crs(crs.geodetic_crs, crs, always_xy=True).transform(lon, lat))
    fit = np.linalg.lstsq(np.column_stack([points, np.ones(len(points))]), projected)[0]
    return crs, np.vstack([fit.T, (0, 0, 1)]), outline


def _render_geotiff(
    path: Path, page: pdfium.PdfPage, crs: pyproj.CRS, page_to_crs: Matrix, outline: Points, output_path: Path
) -> None:
    """Render the part of `page` inside `outline` to the GeoTIFF `output_path`, in strips."""
    page.set_rotation(0)
    scale, (west, south, east, north) = _measure_pixels_per_point(path, page), page.get_bbox()
    size = np.ceil(np.multiply(page.get_size(), scale))
    page_to_pixels = np.diag([*size / (east - west, south - north), 1]) @ build_translation(-west, -north)
    outline_px = apply(page_to_pixels, outline).clip(0, size)
    (left, top), (right, bottom) = (
        np.rint(reduce(outline_px, axis=0)).astype(int).tolist() for reduce in (np.min, np.max)
    )
    width, height = right - left, bottom - top
    if width * height > MAX_PIXELS:
        raise GeolocError(f"{path} has over {MAX_PIXELS / 1e6:.0f} megapixels; save it as a GeoTIFF in QGIS")
    transform = rasterio.Affine(*(page_to_crs @ np.linalg.inv(page_to_pixels) @ build_translation(left, top)).flat[:6])
    with rasterio.open(
        output_path, "w", "GTiff", width, height, 4, crs.to_wkt(), transform, "uint8", tiled=True
    ) as file:
        for row in range(top, bottom, STRIP_PX):
            rows = min(STRIP_PX, bottom - row)
            margins_px = np.array([left, size[1] - row - rows, size[0] - right, row])
            # The margins are rounded up to whole pixels.
            crop = tuple(np.maximum(margins_px - 0.5, 0) / scale)
            bitmap = page.render(scale, crop=crop, draw_annots=False, fill_color=(255, 255, 255, 0), rev_byteorder=True)
            inside = np.zeros((rows, width), np.uint8)
            cv2.fillPoly(inside, [np.rint(outline_px - (left, row)).astype(np.int32)], (1,))
            rgba = bitmap.to_numpy() * inside[..., None]
            file.write(rgba.transpose(2, 0, 1), window=Window(0, row - top, width, rows))


def _measure_pixels_per_point(path: Path, page: pdfium.PdfPage) -> float:
    """Return the resolution of the largest image on `page`, in pixels per PDF point."""
    images = list(page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE]))
    if not images:
        raise GeolocError(f"{path} is a drawing with no imagery; use an aerial or satellite map")
    part = max(images, key=lambda image: math.prod(image.get_px_size()))
    density = float(math.prod(part.get_px_size()))
    while part is not None:
        matrix = part.get_matrix()
        density, part = density / abs(matrix.a * matrix.d - matrix.b * matrix.c), part.container
    return math.sqrt(density)


def _parse_points(numbers: Any) -> Points:
    return np.array([float(number) for number in numbers]).reshape(-1, 2)
