"""Plans a mosaic on thumbnails: exposure, seams, and the low band of a two-band blend.

The result is a smooth gain and a narrowly feathered weight for each photo. Both are functions of the ground position
alone, so blocks of the mosaic are rendered independently and still join exactly.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from geoloc.arrays import Array, Image, Mask
from geoloc.inputs.photos.reading import DEFAULT_SIDE_PX
from geoloc.outputs.images import decode_jpeg, downscale_image, encode_jpeg
from geoloc.outputs.rasters.exposure import ColourSamples, ExposureModel, estimate_exposures
from geoloc.outputs.rasters.lattice import Patch, SparseRaster, Window
from geoloc.outputs.rasters.orthorectification import resample_image
from geoloc.outputs.rasters.photo import CELL_NODE_SPACING, MosaicPhoto, compute_edge_distances
from geoloc.outputs.rasters.seams import cut_seams
from geoloc.outputs.spool import Spool
from geoloc.progress import ProgressBars
from geoloc.runtime.parallel import map_in_threads

GAIN_CELL_RATIO = 4
"""The side of a cell of gains, in cells of the seams' lattice."""
MIN_SAMPLE_STRIDE, MAX_SAMPLE_COUNT = 3, 300_000
"""Exposure is fitted at every so many gain cells, or at fewer if the samples would exceed this count."""
USABLE_LEVELS = (8, 250)
"""Darker pixels are mostly noise, and brighter ones are clipped."""
BLEND_SIGMA_CELLS, LOW_BAND_SIGMA_CELLS = 4.0, 1.5
"""In gain cells: the width over which the low band is blended, and the blur that defines that band."""
MAX_LOG_DIFFERENCE = 0.25
"""A larger difference between compensated photos is a misaligned object, which must not leave a halo."""
FEATHER_CELLS = 2
"""A photo's weight extends this far beyond its seams."""


@dataclass(frozen=True)
class Layer:
    """A photo's part in the mosaic: its 8-bit `weights`, and the `gains` that multiply its channels."""

    weights: Patch
    gains: Patch


@dataclass(frozen=True)
class _CoarseView:
    """A photo on the lattice of gains."""

    window: Window
    points_unit: Array
    valid: Mask
    image: Image

    @property
    def log_colours(self) -> Array:
        return np.log(np.maximum(self.image, USABLE_LEVELS[0]), dtype=np.float32)


def plan_layers(
    photos: Sequence[MosaicPhoto], regions: Sequence[Patch], output_path: Path, progress: ProgressBars
) -> Iterator[Layer]:
    """Yield the layer of each of `photos`, whose candidate `regions` are cut in place.

    Temporary files are kept beside `output_path`.
    """
    cell_m, indices = regions[0].window.cell_m, range(len(photos))
    with closing(Spool[_CoarseView](output_path)) as views, closing(Spool[bytes](output_path)) as jpegs:
        rectified = map_in_threads(lambda index: _rectify_thumbnail(photos[index], regions[index].window), indices)
        for view, image in progress.track_items(rectified, "Planning the mosaic", len(photos), "photo"):
            views.append(view)
            jpegs.append(encode_jpeg(image))
        cell_count = sum(photo.area_m2 for photo in photos) / (GAIN_CELL_RATIO * cell_m) ** 2
        stride = max(MIN_SAMPLE_STRIDE, math.ceil(math.sqrt(cell_count / MAX_SAMPLE_COUNT)))
        models = estimate_exposures(photos, [_sample_colours(view, stride) for view in views])

        with closing(Spool[Patch](output_path)) as images:
            for view, jpeg, model, region in zip(views, jpegs, models, regions, strict=True):
                gains = Patch(view.window, np.exp(-model.compute_log_gains(view.points_unit)))
                gain_image = gains.resample_to(region.window.pixels_to_plane, region.window.size)
                images.append(Patch(region.window, cv2.multiply(decode_jpeg(jpeg), gain_image, dtype=cv2.CV_8U)))
            cut_seams(regions, images.__getitem__)

        low_band = SparseRaster(np.float32, (4,))
        for view, model, region in zip(views, models, regions, strict=True):
            low_band.combine_patch(_weight_colours(view, model, region), np.add)
        for view, model, region in zip(views, models, regions, strict=True):
            yield Layer(_feather_region(region), _compute_gains(view, model, low_band))


def _rectify_thumbnail(photo: MosaicPhoto, seam_window: Window) -> tuple[_CoarseView, Image]:
    """Return the whole of `photo` on the lattice of gains, and its image in `seam_window`."""
    thumbnail = photo.read_image(DEFAULT_SIDE_PX)  # A photo is decoded twice for any other size.
    gain_window = Window.from_points(photo.outline_m, GAIN_CELL_RATIO * seam_window.cell_m).add_margin(1)

    def rectify_window(window: Window) -> _CoarseView:
        points_unit, valid = photo.project_raster(window.pixels_to_plane, window.size, CELL_NODE_SPACING)
        side_px = max(photo.size) * photo.resolution_m / window.cell_m
        return _CoarseView(window, points_unit, valid, resample_image(downscale_image(thumbnail, side_px), points_unit))

    return rectify_window(gain_window), rectify_window(seam_window).image


def _sample_colours(view: _CoarseView, stride: int) -> ColourSamples:
    """Return the local mean colour of `view` at the usable cells whose coordinates are multiples of `stride`."""
    is_usable = view.valid & (view.image.max(axis=2) <= USABLE_LEVELS[1]) & (view.image.max(axis=2) >= USABLE_LEVELS[0])
    rows, columns = np.nonzero(cv2.erode(is_usable.view(np.uint8), None))
    cells = np.c_[columns + view.window.left, rows + view.window.top]
    is_sampled = (cells % stride == 0).all(axis=1)
    sampled = rows[is_sampled], columns[is_sampled]
    return ColourSamples(cells[is_sampled], view.points_unit[sampled], cv2.blur(view.log_colours, (3, 3))[sampled])


def _weight_colours(view: _CoarseView, model: ExposureModel, region: Patch) -> Patch:
    """Return the compensated log colours of `view` times their weights in the low band, with those as a channel."""
    padded = region.window.add_margin(1)
    owned = Patch(padded, region.read_window(padded).astype(np.float32))
    weights = cv2.GaussianBlur(
        owned.resample_to(view.window.pixels_to_plane, view.window.size), None, BLEND_SIGMA_CELLS
    )
    # The weight fades to 0 at the photo's edge, which would otherwise show in the blend.
    weights *= np.minimum(compute_edge_distances(view.valid) / (2 * BLEND_SIGMA_CELLS), 1)
    compensated = view.log_colours - model.compute_log_gains(view.points_unit)
    return Patch(view.window, np.dstack([compensated * weights[..., None], weights]))


def _compute_gains(view: _CoarseView, model: ExposureModel, low_band: SparseRaster) -> Patch:
    """Return the gains that undo `model`, and then replace the low band of `view` by the blended one."""
    sums, log_gains = low_band.read_window(view.window), model.compute_log_gains(view.points_unit)
    is_known = (view.valid & (sums[..., 3] > 0)).astype(np.float32)[..., None]
    blended = sums[..., :3] / sums[..., 3:].clip(1e-30)
    differences = blended - (view.log_colours - log_gains)
    weighted = np.dstack([differences.clip(-MAX_LOG_DIFFERENCE, MAX_LOG_DIFFERENCE) * is_known, is_known])
    blurred = cv2.GaussianBlur(weighted, None, LOW_BAND_SIGMA_CELLS)
    return Patch(view.window, np.exp(blurred[..., :3] / np.maximum(blurred[..., 3:], 1e-6) - log_gains))


def _feather_region(region: Patch) -> Patch:
    """Return 8-bit weights that fall from 255 inside the mask `region` to 0 at `FEATHER_CELLS` outside it."""
    window = region.crop_to_nonzero().window.add_margin(FEATHER_CELLS + 1)
    return Patch(window, cv2.GaussianBlur(region.read_window(window) * np.uint8(255), (2 * FEATHER_CELLS + 1,) * 2, 0))
