import hashlib
import json
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import PIL.Image
import pytest
from exact_fix import create_exact_fix
from PIL.ExifTags import GPS, IFD, Base
from PIL.PngImagePlugin import PngInfo

from geoloc.errors import GeolocError
from geoloc.outputs.altitude import AltitudeSource
from geoloc.outputs.copies.geotag import is_geotagged_copy, write_geotagged
from geoloc.outputs.source import SourceImage

REAL_PHOTOS = Path(__file__).parents[3] / "shared/data/inputs/photos"
FIX = create_exact_fix(123, 456)
CAMERA_ACCURACY = "{http://pix4d.com/camera/1.0}GPS%sAccuracy"
XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:drone-dji="dji" xmlns:sensefly="sensefly" drone-dji:GpsLatitude="+11.5"
 drone-dji:GpsLongtitude='11.5' drone-dji:RtkStdLon="11.5" drone-dji:LRFTargetLat="11.5"
 drone-dji:RelativeAltitude="+80">
<sensefly:DroneLatitude>11.5</sensefly:DroneLatitude><sensefly:Longitude>11.5</sensefly:Longitude><sensefly:Height>72</sensefly:Height>
</rdf:Description></rdf:RDF></x:xmpmeta>"""


def save_photo(path, tagged=True, byte_order="<"):
    exif, text = PIL.Image.Exif(), PngInfo()
    exif.endian = byte_order
    exif.update({Base.Make: "DJI", IFD.Exif: {Base.FocalLengthIn35mmFilm: 24, Base.MakerNote: b"private"}})
    exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N", GPS.GPSLatitude: (1.0, 2.0, 3.0), GPS.GPSAltitude: 9.0}
    exif[IFD.GPSInfo] |= {GPS.GPSAltitudeRef: b"\1", GPS.GPSDateStamp: "2024:05:01", GPS.GPSTimeStamp: (7.0, 30.0, 1.5)}
    if path.suffix == ".tif":
        exif[Base.XMLPacket] = XMP
    text.add_itxt("XML:com.adobe.xmp", XMP.decode(), zip=True)
    pixels = np.random.default_rng(0).integers(0, 256, (21, 33, 3), np.uint8)
    PIL.Image.fromarray(pixels).save(path, **({"exif": exif.tobytes(), "xmp": XMP, "pnginfo": text} if tagged else {}))
    return path


def geotag_photo(photo, fix, copy):
    source = SourceImage(photo)
    altitude_source = AltitudeSource.TERRAIN if fix.projection.terrain else AltitudeSource.EXIF
    source.altitude_m = altitude_source.read_altitude_m(fix, source.tags)
    write_geotagged(source, fix, copy)


def build_expected_attributes(photo, z_accuracy):
    return {
        CAMERA_ACCURACY % "XY": "1.73",
        CAMERA_ACCURACY % "Z": z_accuracy,
        "{urn:geoloc:xmp:1.0:}SourceSHA256": hashlib.sha256(photo.read_bytes()).hexdigest(),
    }


def assert_geotag_preserves_photo(photo, copy):
    """Geotag `photo` to `copy`, assert that only the GPS tags changed, and return the copy's XMP."""
    original = photo.read_bytes()
    geotag_photo(photo, FIX, copy)
    assert photo.read_bytes() == original
    with PIL.Image.open(photo) as before, PIL.Image.open(copy) as after:
        old, new = before.getexif(), after.getexif()
        gps = new.get_ifd(IFD.GPSInfo)
        assert (gps[GPS.GPSLatitudeRef], gps[GPS.GPSLongitudeRef], gps[GPS.GPSHPositioningError]) == ("S", "W", 4.25)
        angles = np.array([gps[GPS.GPSLatitude], gps[GPS.GPSLongitude]], float) @ [1, 1 / 60, 1 / 3600]
        assert -angles == pytest.approx([FIX.lat, FIX.lon], abs=1e-7)
        for preserved_tag in {GPS.GPSAltitude, GPS.GPSDateStamp, GPS.GPSTimeStamp} & set(old.get_ifd(IFD.GPSInfo)):
            assert gps[preserved_tag] == pytest.approx(old.get_ifd(IFD.GPSInfo)[preserved_tag], abs=1e-3)
        assert is_geotagged_copy(copy) and not is_geotagged_copy(photo)
        assert repr(new.get_ifd(IFD.Exif)) == repr(old.get_ifd(IFD.Exif))
        assert all(new[tag] == old[tag] for tag in set(old) - {IFD.GPSInfo, Base.XMLPacket})
        assert after.tobytes() == before.tobytes()
        assert copy.read_bytes().partition(b"<rdf:RDF")[2].partition(b"</rdf:RDF")[0].count(b"GPSXYAccuracy=") == 1
        return after.info.get("xmp") or new[Base.XMLPacket]


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_geotag_removes_old_positions_and_keeps_other_metadata(tmp_path, suffix, byte_order):
    xmp = assert_geotag_preserves_photo(
        save_photo(tmp_path / f"a{suffix}", byte_order=byte_order), tmp_path / "out" / f"a{suffix}"
    )
    description = ElementTree.fromstring(xmp)[0][0]
    assert description.attrib == {
        "{dji}RelativeAltitude": "+80",
        **build_expected_attributes(tmp_path / f"a{suffix}", "1.73"),
    }
    assert [child.tag for child in description] == ["{sensefly}Height"]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_geotag_adds_tags_to_an_untagged_photo(tmp_path, suffix):
    xmp = assert_geotag_preserves_photo(save_photo(tmp_path / f"a{suffix}", tagged=False), tmp_path / f"b{suffix}")
    assert (
        ElementTree.fromstring(xmp)[0][0].attrib.items()
        >= build_expected_attributes(tmp_path / f"a{suffix}", "1000.00").items()
    )


def test_copy_of_a_copy_has_each_property_once(tmp_path):
    assert_geotag_preserves_photo(save_photo(tmp_path / "a.jpg"), tmp_path / "b.jpg")
    geotag_photo(tmp_path / "b.jpg", FIX, tmp_path / "c.jpg")
    with PIL.Image.open(tmp_path / "c.jpg") as copy:
        attributes = ElementTree.fromstring(copy.info["xmp"])[0][0].attrib
    assert attributes.items() >= build_expected_attributes(tmp_path / "b.jpg", "1.73").items()


@pytest.mark.skipif(not REAL_PHOTOS.is_dir(), reason="needs the real inputs")
@pytest.mark.parametrize("photo", sorted(REAL_PHOTOS.glob("*")), ids=lambda path: path.name)
def test_geotag_handles_real_photos(tmp_path, photo):
    xmp = assert_geotag_preserves_photo(photo, tmp_path / photo.name)
    assert b"Latitude" not in xmp
    assert b"RelativeAltitude" in xmp or b"sensefly:Height" in xmp


@pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")
@pytest.mark.parametrize(("terrain", "altitude_m"), [(None, -9), (lambda points_m: np.full(len(points_m), 512.0), 612)])
def test_exiftool_reads_the_altitude_accuracy_and_time(tmp_path, terrain, altitude_m):
    for name in ("a.jpg", "a.png", "a.tif"):
        geotag_photo(save_photo(tmp_path / name), create_exact_fix(terrain=terrain), tmp_path / "out" / name)
    for tags in json.loads(subprocess.check_output(["exiftool", "-j", "-n", "-q", tmp_path / "out"])):
        assert (tags["GPSLatitude"], tags["GPSLongitude"], tags["GPSAltitude"]) == (-33.5, -70.6, altitude_m)
        assert (tags["GPSXYAccuracy"], tags["GPSDateTime"]) == (1.73, "2024:05:01 07:30:01.5Z")


def test_mpf_preview_offset_stays_valid_when_xmp_follows_it(tmp_path):
    first, preview = (PIL.Image.new("RGB", (32, 24), colour) for colour in ("red", "blue"))
    first.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[preview], xmp=XMP)
    data = (tmp_path / "a.jpg").read_bytes()
    assert data.index(b"MPF\0") < data.index(b"<x:xmpmeta")
    geotag_photo(tmp_path / "a.jpg", FIX, tmp_path / "b.jpg")
    with PIL.Image.open(tmp_path / "b.jpg") as copy:
        copy.seek(1)
        assert copy.getpixel((0, 0))[2] > 250


def test_geotag_refuses_a_fix_without_a_camera_position(tmp_path):
    with pytest.raises(GeolocError, match="no camera position"):
        geotag_photo(save_photo(tmp_path / "a.jpg"), create_exact_fix(lat=None, lon=None), tmp_path / "b.jpg")


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".bmp"])
def test_geotag_refuses_a_truncated_photo(tmp_path, suffix):
    photo = save_photo(tmp_path / f"a{suffix}", tagged=False)
    photo.write_bytes(photo.read_bytes()[:60])
    with pytest.raises(GeolocError, match="cannot be geotagged"):
        geotag_photo(photo, FIX, tmp_path / "out")
    assert not (tmp_path / "out").exists()
