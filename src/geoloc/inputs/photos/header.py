"""Reading of a photo's size and tags without decoding its pixels."""

import struct
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import PIL.Image
from PIL import BmpImagePlugin, PngImagePlugin, WebPImagePlugin
from PIL.ExifTags import IFD, Base

from geoloc.errors import GeolocError
from geoloc.inputs.photos.discovery import make_not_a_photo_error
from geoloc.inputs.photos.tags import Tags
from geoloc.inputs.photos.xmp import parse_xmp

MAX_PIXELS = 250_000_000  # The largest mapping cameras and phones take 200 MP.
MAX_BYTES = 2_000_000_000  # Enough for that many uncompressed 16-bit pixels.
MAX_JPEG_SEGMENTS = 10_000  # Thermal and depth data take a few hundred.
JPEG_SIGNATURE, TIFF_SIGNATURES = b"\xff\xd8", (b"II", b"MM")

# Called directly, because `Image.open` has a lower size limit that can only be lifted for the whole process.
_PILLOW_READERS: dict[bytes, Any] = {
    b"\x89P": PngImagePlugin.PngImageFile,
    b"RI": WebPImagePlugin.WebPImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
}
_JPEG_FRAMES, _JPEG_APP1, _JPEG_SCAN = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}, 0xE1, 0xDA
EXIF_PREFIX, XMP_PREFIX = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
_PARSE_ERRORS = (
    OSError,
    SyntaxError,
    ValueError,
    TypeError,
    KeyError,
    IndexError,
    EOFError,
    OverflowError,
    struct.error,
)


def read_tags(path: Path) -> Tags:
    """Return the tags of the photo at `path`. Raise `GeolocError` if it exceeds `MAX_PIXELS` or `MAX_BYTES`."""
    try:
        with path.open("rb") as file:
            tags = _read_header(file, path)
        size_bytes = path.stat().st_size
    except OSError as error:
        raise GeolocError(f"{path} cannot be read: {error.strerror}") from error
    if tags.width * tags.height > MAX_PIXELS or size_bytes > MAX_BYTES:
        raise GeolocError(
            f"{path} is too large ({tags.width} × {tags.height} px, {size_bytes / 1e6:.0f} MB); "
            f"reduce it to at most {MAX_PIXELS / 1e6:.0f} MP and {MAX_BYTES / 1e9:.0f} GB"
        )
    return tags


def make_damaged_error(path: Path) -> GeolocError:
    return GeolocError(f"{path} is truncated or damaged; copy it from the camera again, or export it as a JPEG")


def _read_header(file: BinaryIO, path: Path) -> Tags:
    signature = file.read(2)
    file.seek(0)
    if signature not in (JPEG_SIGNATURE, *TIFF_SIGNATURES, *_PILLOW_READERS):
        raise make_not_a_photo_error(path)
    exif = PIL.Image.Exif()
    with warnings.catch_warnings(action="ignore"):  # Pillow warns of each broken tag.
        try:
            if (
                signature in TIFF_SIGNATURES
            ):  # Pillow reads the tags of any TIFF, but opens none that has float colours.
                exif.load_from_fp(file)
                size, xmp = (int(exif[Base.ImageWidth]), int(exif[Base.ImageLength])), b""
            else:
                size, exif_bytes, xmp = (
                    _read_jpeg_header(file) if signature == JPEG_SIGNATURE else _read_pillow_header(file, signature)
                )
                with suppress(*_PARSE_ERRORS):
                    exif.load(exif_bytes)
        except PIL.Image.DecompressionBombError as error:
            raise GeolocError(f"{path} is too large for its format; reduce it, or export it as a JPEG") from error
        except _PARSE_ERRORS as error:
            raise make_damaged_error(path) from error
        main, camera, gps = (_read_ifd(exif, pointer) for pointer in (None, IFD.Exif, IFD.GPSInfo))
    if min(size) < 1:
        raise make_damaged_error(path)
    tags = main | camera
    return Tags(*size, tags, gps, parse_xmp(_to_bytes(tags.get(Base.XMLPacket)) + _to_bytes(xmp)))


def _read_pillow_header(file: BinaryIO, signature: bytes) -> tuple[tuple[int, int], bytes, bytes]:
    header = _PILLOW_READERS[signature](file)
    return header.size, header.info.get("exif", b""), header.info.get("xmp", b"")


def _read_jpeg_header(file: BinaryIO) -> tuple[tuple[int, int], bytes, bytes]:
    """Return the size, the EXIF block and the XMP packet of a JPEG `file`."""
    # Pillow 13 and later refuse to read even the header of a 200 MP JPEG.
    file.seek(len(JPEG_SIGNATURE))
    width, height, exif, xmp = 0, 0, bytearray(), bytearray()
    for _ in range(MAX_JPEG_SEGMENTS):
        prefix, marker, length = struct.unpack(">BBH", file.read(4))
        if prefix != 0xFF or marker in (0, 0xFF):  # Padding between segments.
            file.seek(-3, 1)
            continue
        if marker == _JPEG_SCAN:
            break
        body = file.read(max(length - 2, 0))
        if marker in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", body, 1)
        elif marker == _JPEG_APP1 and body.startswith(EXIF_PREFIX):
            exif += body.removeprefix(EXIF_PREFIX)
        elif marker == _JPEG_APP1 and body.startswith(XMP_PREFIX):
            xmp += body
    return (width, height), bytes(exif), bytes(xmp)


def _to_bytes(packet: Any) -> bytes:
    """Return an XMP `packet` from a TIFF tag as bytes."""
    # Depending on the tag's type, Pillow returns bytes, text or integers. The DJI XT2 stores its XMP this way.
    parts = packet if isinstance(packet, tuple) else (packet,)
    with suppress(*_PARSE_ERRORS):
        return b"".join(
            part.encode() if isinstance(part, str) else part if isinstance(part, bytes) else bytes([part])
            for part in parts
        )
    return b""


def _read_ifd(exif: PIL.Image.Exif, pointer: int | None) -> dict[int, Any]:
    """Return the tags of the IFD at `pointer`, or of the main IFD for `None`. A damaged IFD gives no tags."""
    with suppress(*_PARSE_ERRORS):
        return dict(exif if pointer is None else exif.get_ifd(pointer))
    return {}
