"""Edits XMP packets as text, because an XML parser would reject the malformed packets that cameras write."""

import re
from collections.abc import Mapping

EMPTY_PACKET = (
    b'<?xpacket begin="\xef\xbb\xbf" id="W5M0MpCehiHzreSzNTczkc9d"?>\n<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">\n<rdf:Description rdf:about=""/>\n'
    b'</rdf:RDF></x:xmpmeta>\n<?xpacket end="w"?>'
)
SOURCE_DIGEST = "geoloc:SourceSHA256"
"""The property in which a geotagged copy records the SHA-256 of its original."""
_NAMESPACES = {b"Camera": b"http://pix4d.com/camera/1.0", b"geoloc": b"urn:geoloc:xmp:1.0:"}

# Any maker's position, absolute altitude or their accuracy, which photogrammetry tools prefer to the GPS tags,
# and the source digest of an earlier copy.
# DJI does spell it "Longtitude".
_POSITION_NAME = (
    rb"[\w-]{1,40}:(?:(?i:\w{0,20}?(?:latitude|longt?itude)\w{0,9}|(?:gps|absolute|drone|camera)?altitude(?:ref|amsl|wgs84)?"
    rb"|gps(?:[xyz]+accuracy|hpositioningerror|coordinates|position)|rtk(?:flag|std\w{3})|\w{0,20}?absalt)"
    rb"|\w{0,20}?(?:Lat|Lon|Lng)|LRFTargetAlt|SourceSHA256|CameraPosition(?:ECEF|LLA)?)"
)
_POSITION_PROPERTY = re.compile(
    rb"(?<=\s)%s\s*=\s*([\"'])[ -~]{0,96}?\1|<(%s)(?:\s[^<>]{0,200})?(?<!/)>[\s -~]{0,600}?</\2>"
    % (_POSITION_NAME, _POSITION_NAME)
)
_DESCRIPTION = re.compile(rb"<rdf:Description\b(?:[^<>\"']|\"[^\"]*\"|'[^']*')*?(?=/?>)|</rdf:Description>")


def erase_positions(data: bytes) -> bytes:
    """Return `data` with every XMP position property overwritten by spaces, so that no offset changes."""
    prefix_bytes, *packets = data.split(b"<rdf:RDF")
    for index, packet in enumerate(packets):
        xmp, closing, after = packet.partition(b"</rdf:RDF>")
        packets[index] = _POSITION_PROPERTY.sub(lambda match: b" " * len(match[0]), xmp) + closing + after
    return b"<rdf:RDF".join([prefix_bytes, *packets])


def set_properties(packet: bytes, properties: Mapping[str, str]) -> bytes:
    """Return `packet` with its positions removed and `properties` added.

    They become attributes of the last description: OpenDroneMap reads only attributes, and doubles an accuracy once
    more for each description that follows.
    """
    packet = erase_positions(packet)
    opening_tag = _find_last_description(packet)
    if opening_tag is None:
        return set_properties(EMPTY_PACKET, properties)
    attributes = b""
    for prefix, namespace in _NAMESPACES.items():
        if b"xmlns:" + prefix not in opening_tag[0]:
            declared = re.search(rb"xmlns:%s\s*=\s*[\"']([^\"']*)" % prefix, packet)
            attributes += b' xmlns:%s="%s"' % (prefix, declared[1] if declared else namespace)
    attributes += "".join(f' {name}="{value}"' for name, value in properties.items()).encode()
    return packet[: opening_tag.end()] + attributes + packet[opening_tag.end() :]


def _find_last_description(packet: bytes) -> re.Match[bytes] | None:
    """Return the match for the last top-level `rdf:Description` start tag, without its closing bracket.

    Nested descriptions describe something other than the photo.
    """
    last, depth = None, 0
    for tag in _DESCRIPTION.finditer(packet):
        if tag[0].startswith(b"</"):
            depth -= 1
            continue
        last = last if depth else tag
        depth += not packet.startswith(b"/", tag.end())
    return last
