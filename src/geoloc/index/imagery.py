"""A level's imagery: a JPEG for each page, in one memory-mapped file."""

from collections.abc import Callable
from functools import lru_cache, partial

import cv2

from geoloc.arrays import Array, Image
from geoloc.index.checksums import DamagedIndexError, MappedFile

JPEG_QUALITY = 76
CACHED_JPEGS = 128


def encode_jpeg(image: Image) -> bytes:
    """Encode the RGB `image` as a JPEG."""
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    return jpeg.tobytes()


def open_imagery(file: MappedFile, spans: Array) -> Callable[[int], Image]:
    """Return a cached function from a page's index to its image. `spans` has each JPEG's byte range in `file`."""
    return lru_cache(CACHED_JPEGS)(partial(_decode_page, file, spans))


def _decode_page(file: MappedFile, spans: Array, page_index: int) -> Image:
    start, stop = spans[page_index]
    page = cv2.imdecode(file.verify(file.data[start:stop]), cv2.IMREAD_COLOR_RGB)
    if page is None:
        raise DamagedIndexError(file.path)
    return page
