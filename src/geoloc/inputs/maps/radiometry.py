"""Conversion of a raster's bands, of any type and order, to 8-bit RGB and a validity mask."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window

from geoloc.arrays import Array, Image, Mask
from geoloc.inputs.maps.fill_values import find_imagery_fills
from geoloc.inputs.maps.rasters import get_thumbnail_shape, read_thumbnail

STRETCH_PERCENTILES = (0.2, 99.8)
"""The percentiles that map to black and white in 16-bit and float imagery, excluding glints and dead pixels."""
MAX_TRANSLUCENT_FRACTION = 0.5
"""True alpha is mostly transparent or opaque. A band with more intermediate values is mistagged infrared."""
COLLAR_TOLERANCE = 12
"""The number of grey levels by which JPEG ringing may change a collar's black or white."""
CORNER_PX = 4
"""A raster has a collar if a corner square of this side is pure black or white."""


@dataclass(frozen=True, eq=False)
class Collar:
    """Untagged black or white padding around the imagery."""

    value: int
    zone: Array
    """A coarse mask of where the collar may be, so that interior shadows and white roofs stay valid."""

    def compute_mask(self, bands: Array, dataset: DatasetReader, window: Window) -> Mask:
        """Return the mask of the collar's pixels in `bands`, which were read from `window` of `dataset`."""
        rows, columns = (
            np.arange(*span) * cells // side
            for span, cells, side in zip(window.toranges(), self.zone.shape, dataset.shape, strict=True)
        )
        return self.zone[rows][:, columns] & _is_near(bands, self.value)


@dataclass(frozen=True, eq=False)
class Radiometry:
    """The parameters that convert one file's bands to RGB and a validity mask."""

    bands: list[int]
    """The numbers of the red, green and blue bands, or of one grey or palette band."""
    alpha_band: int | None = None
    has_mask: bool = False
    nodata: float | None = None
    fill_values: Sequence[float] = ()
    """Values that mark nodata without being tagged."""
    collar: Collar | None = None
    palette: Array | None = None
    value_range: tuple[float, float] | None = None
    """The values that map to black and white, or `None` for 8-bit data."""

    def read(self, dataset: DatasetReader, window: Window) -> tuple[Image, Mask]:
        """Return `window` of `dataset` as an RGB image and a validity mask."""
        bands = dataset.read(self.bands, window=window)
        valid = self.read_validity_mask(dataset, bands, window=window)
        if self.collar:
            valid &= ~self.collar.compute_mask(bands, dataset, window)
        if self.palette is not None:
            colours = self.palette.take(bands[0], axis=0, mode="clip")
            return np.ascontiguousarray(colours[..., :3]), valid & (colours[..., 3] > 0)
        if self.value_range:
            low, high = self.value_range
            scaled = (np.where(valid, bands, low).astype(np.float32) - low) * (255 / ((high - low) or 1))
            bands = np.rint(scaled.clip(0, 255)).astype(np.uint8)
        return cv2.merge(list(bands) * (3 // len(bands))), valid

    def sample_values(self, dataset: DatasetReader) -> Array:
        """Return valid values from all over `dataset`, or an empty array if it needs no stretch."""
        if self.palette is not None or dataset.dtypes[0] == "uint8":
            return np.empty(0)
        bands = read_thumbnail(dataset, self.bands)
        valid = self.read_validity_mask(dataset, bands, out_shape=get_thumbnail_shape(dataset))
        if self.fill_values:  # An overview blends the fill into adjacent pixels.
            valid = cv2.erode(valid.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
        return bands[:, valid & ~_is_near(bands, self.collar.value) if self.collar else valid].ravel()

    def read_validity_mask(self, dataset: DatasetReader, bands: Array, **region: object) -> Mask:
        """Return the validity mask of `bands` from the nodata value, alpha band and mask of `region`."""
        valid = np.isfinite(bands).all(axis=0) if bands.dtype.kind == "f" else np.ones(bands.shape[1:], bool)
        for value in (self.nodata, *self.fill_values):
            if value is not None:
                valid &= (bands != value).any(axis=0)
        if self.alpha_band:
            valid &= dataset.read(self.alpha_band, **region) > 0
        if self.has_mask:
            valid &= dataset.read_masks(1, **region) > 0
        return np.asarray(valid)


def inspect_radiometry(dataset: DatasetReader) -> Radiometry:
    """Infer every `Radiometry` field except `value_range` from the tags and pixels of `dataset`."""
    flags = dataset.mask_flag_enums[0]
    has_mask = MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags
    radiometry = Radiometry(_find_colour_bands(dataset), _find_alpha_band(dataset), has_mask, dataset.nodata)
    if dataset.colorinterp[0] == ColorInterp.palette:
        entries = dataset.colormap(1)
        return replace(radiometry, bands=[1], palette=np.array([entries[key] for key in sorted(entries)], np.uint8))
    radiometry = replace(radiometry, collar=_detect_collar(dataset, radiometry))
    # `sample_values` returns the bands one after another.
    pixels = radiometry.sample_values(dataset).reshape(len(radiometry.bands), -1)
    return replace(radiometry, fill_values=find_imagery_fills(pixels))


def compute_value_range(samples: Sequence[Array]) -> tuple[float, float]:
    """Return one stretch for the `samples` of all files and bands, which preserves colours and avoids seams."""
    low, high = np.percentile(np.concatenate(samples), STRETCH_PERCENTILES)
    return float(low), float(high)


def _find_colour_bands(dataset: DatasetReader) -> list[int]:
    colours = ["red", "green", "blue"]
    for names in ([(name or "").lower() for name in dataset.descriptions], [tag.name for tag in dataset.colorinterp]):
        if set(colours) <= set(names):
            return [names.index(colour) + 1 for colour in colours]
    return [1, 2, 3] if dataset.count >= 3 else [1]


def _find_alpha_band(dataset: DatasetReader) -> int | None:
    """Return the number of the alpha band, or `None` if there is none or it holds infrared."""
    if ColorInterp.alpha not in dataset.colorinterp:
        return None
    band = dataset.colorinterp.index(ColorInterp.alpha) + 1
    values = read_thumbnail(dataset, [band])
    visible = values[values > 0]
    return None if visible.size and (visible < visible.max()).mean() > MAX_TRANSLUCENT_FRACTION else band


def _detect_collar(dataset: DatasetReader, radiometry: Radiometry) -> Collar | None:
    """Return the untagged black or white collar of `dataset`, or `None` if no corner has one."""
    rows, columns = ((0, max(side - CORNER_PX, 0)) for side in dataset.shape)
    windows = [Window(x, y, CORNER_PX, CORNER_PX) for y in rows for x in columns]
    corners = [(dataset.read(radiometry.bands, window=window), window) for window in windows]
    untagged = [
        bands for bands, window in corners if radiometry.read_validity_mask(dataset, bands, window=window).all()
    ]
    dtype = np.dtype(dataset.dtypes[0])
    for value in (0, np.iinfo(dtype).max if dtype.kind == "u" else 0):
        if any((corner == value).all() for corner in untagged):
            blank = np.pad(_is_near(read_thumbnail(dataset, radiometry.bands), value), 1, constant_values=True)
            regions = cv2.connectedComponents(blank.astype(np.uint8), connectivity=4)[1]
            touches_edge = (regions == regions[0, 0])[1:-1, 1:-1]
            return Collar(value, cv2.dilate(touches_edge.astype(np.uint8), np.ones((5, 5), np.uint8)) > 0)
    return None


def _is_near(bands: Array, value: int) -> Mask:
    tolerance = COLLAR_TOLERANCE if bands.dtype == np.uint8 else 0
    return np.asarray(((bands >= value - tolerance) & (bands <= value + tolerance)).all(axis=0))
