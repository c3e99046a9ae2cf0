"""Replaces the GPS tags and the XMP of a JPEG, PNG or TIFF.

The file is edited as bytes, and nothing that an offset points to moves. Saving it with an image library would
recompress the pixels and break the maker notes.
"""

import struct
import zlib
from dataclasses import dataclass

from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import ImageFileDirectory_v2
from PIL.TiffTags import BYTE, LONG, RATIONAL, UNDEFINED

from geoloc.inputs.photos.header import EXIF_PREFIX, JPEG_SIGNATURE, XMP_PREFIX
from geoloc.outputs.copies import xmp

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_XMP_KEYWORD = b"XML:com.adobe.xmp\0"
_MAX_XMP_BYTES = 1 << 24
_EMPTY_TIFF = b"II*\0\x08\0\0\0" + bytes(6)
_APP0, _APP1, _APP2, _APP15, _START_OF_SCAN = b"\xff\xe0", b"\xff\xe1", b"\xff\xe2", b"\xff\xef", b"\xff\xda"
_MAX_SEGMENT_BYTES = 0xFFFF - 2


@dataclass(frozen=True)
class TagUpdate:
    """The new GPS IFD by tag number, and the XMP properties to add by prefixed name."""

    gps: dict[int, object]
    xmp: dict[str, str]


def replace_tags(data: bytes, tags: TagUpdate) -> bytes:
    """Return the image file `data` with `tags` applied, and with the positions in its XMP erased."""
    if data.startswith(_PNG_SIGNATURE):
        return _update_png(data, tags)
    data = xmp.erase_positions(data)
    return _update_jpeg(data, tags) if data.startswith(JPEG_SIGNATURE) else _update_tiff(data, tags, needs_xmp=True)


def _update_tiff(tiff: bytes, tags: TagUpdate, needs_xmp: bool = False) -> bytes:
    """Append the values of `tags` to `tiff`, a TIFF file or an EXIF block, and point its first IFD at them.

    An existing XMP packet is updated; `needs_xmp` creates one if there is none.
    """
    if not tiff.startswith((b"II*\0", b"MM\0*")):
        raise ValueError("its EXIF data has no TIFF header")
    byte_order = "<" if tiff.startswith(b"II") else ">"
    (ifd_offset,) = struct.unpack_from(byte_order + "I", tiff, 4)
    (entry_count,) = struct.unpack_from(byte_order + "H", tiff, ifd_offset)
    *entries, next_ifd = struct.unpack_from("12s" * entry_count + "4s", tiff, ifd_offset + 2)
    entries_by_tag = {struct.unpack_from(byte_order + "H", entry)[0]: entry for entry in entries}
    edited = bytearray(tiff + bytes(len(tiff) % 2))  # Values must be word-aligned.

    def append_value(tag: int, kind: int, length: int, value: bytes) -> None:
        entries_by_tag[tag] = struct.pack(byte_order + "HHII", tag, kind, length, len(edited))
        edited.extend(value + bytes(len(value) % 2))

    if needs_xmp or Base.XMLPacket in entries_by_tag:
        length, offset = struct.unpack_from(byte_order + "II", entries_by_tag.get(Base.XMLPacket, bytes(12)), 4)
        old_packet = tiff[offset : offset + length] if length > 4 else b""
        # OpenDroneMap reads the first packet in the file.
        edited[offset : offset + len(old_packet)] = b" " * len(old_packet)
        packet = xmp.set_properties(old_packet, tags.xmp)
        append_value(Base.XMLPacket, BYTE, len(packet), packet)
    gps = ImageFileDirectory_v2(tiff[:8], group=IFD.GPSInfo)
    gps.tagtype.update({GPS.GPSHPositioningError: RATIONAL, GPS.GPSProcessingMethod: UNDEFINED})
    gps.update(tags.gps)
    append_value(IFD.GPSInfo, LONG, 1, gps.tobytes(len(edited)))

    directory = (
        struct.pack(byte_order + "H", len(entries_by_tag))
        + b"".join(entries_by_tag[tag] for tag in sorted(entries_by_tag))
        + next_ifd
    )
    if len(entries_by_tag) > entry_count:  # Otherwise it stays in place, to save space in the 64 kB.
        ifd_offset = len(edited)
        struct.pack_into(byte_order + "I", edited, 4, ifd_offset)
    edited[ifd_offset : ifd_offset + len(directory)] = directory
    return bytes(edited)


def _update_jpeg(data: bytes, tags: TagUpdate) -> bytes:
    """Return the JPEG `data` with new EXIF and XMP segments directly after its JFIF header."""
    other_segments: list[bytes] = []
    leading_segments, tiff, packet, offset, has_mpf = b"", None, None, 2, False
    while (marker := data[offset : offset + 2]) != _START_OF_SCAN:
        end = offset + 1 if marker == b"\xff\xff" else offset + 2 + struct.unpack_from(">H", data, offset + 2)[0]
        segment, body, offset = data[offset:end], data[offset + 4 : end], end
        has_mpf |= marker == _APP2 and body.startswith(b"MPF\0")  # MPF offsets are relative to it.
        if marker == _APP0 and not (leading_segments or other_segments):
            leading_segments = segment
            continue
        if marker == _APP1 and tiff is None and body.startswith(EXIF_PREFIX):
            tiff = body.removeprefix(EXIF_PREFIX)
        elif marker == _APP1 and packet is None and body.startswith(XMP_PREFIX):
            packet = body.removeprefix(XMP_PREFIX)
        else:
            other_segments.append(segment)
            continue
        other_segments.append(_build_segment(_APP15, bytes(len(body))) if has_mpf else b"")
    tiff = _update_tiff(tiff or _EMPTY_TIFF, tags)
    leading_segments += _build_segment(_APP1, EXIF_PREFIX + tiff)
    if packet or b"<rdf:RDF" not in tiff:
        leading_segments += _build_segment(_APP1, XMP_PREFIX + xmp.set_properties(packet or b"", tags.xmp))
    return b"".join([data[:2], leading_segments, *other_segments, data[offset:]])


def _build_segment(marker: bytes, body: bytes) -> bytes:
    if len(body) > _MAX_SEGMENT_BYTES:
        raise ValueError("its metadata exceeds a JPEG segment")
    return marker + struct.pack(">H", len(body) + 2) + body


def _update_png(data: bytes, tags: TagUpdate) -> bytes:
    """Return the PNG `data` with new EXIF and XMP chunks directly after its header chunk."""
    chunks, tiff, packet, offset, kind = [], _EMPTY_TIFF, b"", len(_PNG_SIGNATURE), b""
    while kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, offset)
        body = data[offset + 8 : offset + 8 + length]
        offset += length + 12
        if kind == b"eXIf":
            tiff = body.removeprefix(EXIF_PREFIX)
        elif kind == b"iTXt" and body.startswith(_PNG_XMP_KEYWORD):
            fields = body.removeprefix(_PNG_XMP_KEYWORD)
            _, _, packet = fields[2:].split(b"\0", 2)
            packet = zlib.decompressobj().decompress(packet, _MAX_XMP_BYTES) if fields[0] else packet
        else:
            chunks.append((kind, body))
    packet = xmp.set_properties(packet, tags.xmp)
    chunks[1:1] = [(b"eXIf", _update_tiff(tiff, tags)), (b"iTXt", _PNG_XMP_KEYWORD + bytes(4) + packet)]
    return _PNG_SIGNATURE + b"".join(
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body)) for kind, body in chunks
    )
