"""The GeoJSON, KML and GPX result formats."""

import html
import json
import re
from datetime import UTC, datetime

from geoloc.geometry.geodesy import LatLon
from geoloc.outputs.formats.antimeridian import Coordinates, split_line, split_ring
from geoloc.outputs.formats.tables import Columns, Format, Row
from geoloc.outputs.source import SourceImage
from geoloc.results import Fix, Result

_XML_HEADER = '<?xml version="1.0" encoding="UTF-8"?>\n'


class GeoJson(Format):
    """A point and a footprint for each fix, and a feature without geometry for any other result."""

    header = '{"type": "FeatureCollection", "features": ['
    footer = "\n]}\n"
    signature = rf'\A{re.escape(header)}\n[^\n]*"properties": \{{"kind": "\w+", "file": [^\n]*"radius95_m": '
    _separator = "\n"

    def format_record(self, result: Result, source: SourceImage) -> str:
        row = self.columns.build_row(result)
        if not isinstance(result, Fix):
            return self._format_feature("none", None, row)
        point = self._build_geometry("Point", split_line([result.position])[0])
        footprint = self._build_geometry("Polygon", [[ring] for ring in _build_footprint_rings(result)])
        kind = "center" if result.lat is None else "camera"
        return self._format_feature(kind, point, row) + self._format_feature("footprint", footprint, row)

    def format_line(self, points: list[LatLon]) -> str:
        return self._format_feature("track", self._build_geometry("LineString", split_line(points)), {})

    @staticmethod
    def _build_geometry(kind: str, parts: list) -> dict:
        """Return a geometry of type `kind`, or of its `Multi` type if there are several `parts`."""
        return {"type": f"Multi{kind}", "coordinates": parts} if parts[1:] else {"type": kind, "coordinates": parts[0]}

    def _format_feature(self, kind: str, geometry: dict | None, row: Row) -> str:
        feature = {"type": "Feature", "geometry": geometry, "properties": {"kind": kind, **row}}
        separator, self._separator = self._separator, ",\n"
        return separator + json.dumps(feature)


class Kml(Format):
    """One placemark for each result, with a point and a footprint if it is a fix."""

    # The balloon shows only the description, because Google Earth would render a name or a value as HTML.
    header = (
        f'{_XML_HEADER}<kml xmlns="http://www.opengis.net/kml/2.2"><Document>\n<Style id="result">'
        "<LabelStyle><scale>0.7</scale></LabelStyle><LineStyle><color>ff00d7ff</color><width>2</width></LineStyle>"
        "<PolyStyle><fill>0</fill></PolyStyle><BalloonStyle><text>$[description]</text></BalloonStyle></Style>\n"
    )
    footer = "</Document></kml>\n"
    signature = rf"\A{re.escape(header)}"

    def format_record(self, result: Result, source: SourceImage) -> str:
        row = self.columns.build_row(result)
        data = "".join(
            f'<Data name="{name}"><value>{_escape_xml(str(value))}</value></Data>'
            for name, value in row.items()
            if value is not None
        )
        body = (
            f"<name>{_escape_xml(_format_title(row))}</name><description>{_escape_xml(_escape_xml(_format_description(row)))}</description>"
            f"<styleUrl>#result</styleUrl><ExtendedData>{data}</ExtendedData>"
        )
        if isinstance(result, Fix):
            point = f"<Point>{self._format_coordinates(split_line([result.position])[0])}</Point>"
            polygons = "".join(
                f"<Polygon><outerBoundaryIs><LinearRing>{self._format_coordinates(ring)}</LinearRing></outerBoundaryIs></Polygon>"
                for ring in _build_footprint_rings(result)
            )
            body += f"<MultiGeometry>{point}{polygons}</MultiGeometry>"
        return f"<Placemark>{body}</Placemark>\n"

    def format_line(self, points: list[LatLon]) -> str:
        return "".join(
            "<Placemark><name>track</name><styleUrl>#result</styleUrl>"
            f"<LineString><tessellate>1</tessellate>{self._format_coordinates(part)}</LineString></Placemark>\n"
            for part in split_line(points)
        )

    @staticmethod
    def _format_coordinates(coordinates: Coordinates) -> str:
        return f"<coordinates>{' '.join(f'{lon:.7f},{lat:.7f}' for lon, lat in coordinates)}</coordinates>"


class Gpx(Format):
    """A waypoint for each located photo, or a track segment for each run of consecutive fixes."""

    header = f'{_XML_HEADER}<gpx version="1.1" creator="geoloc" xmlns="http://www.topografix.com/GPX/1/1">\n'
    signature = rf"\A{re.escape(header)}"

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self.header += "<trk><trkseg>\n" if columns.track else ""
        self.footer = "</trkseg></trk></gpx>\n" if columns.track else "</gpx>\n"
        self._is_in_segment = False

    def format_record(self, result: Result, source: SourceImage) -> str:
        was_in_segment, self._is_in_segment = self._is_in_segment, self.columns.track and isinstance(result, Fix)
        if not isinstance(result, Fix):
            return "</trkseg><trkseg>\n" if was_in_segment else ""
        tag, point, row = "trkpt" if self.columns.track else "wpt", result.position, self.columns.build_row(result)
        text = "" if source.altitude_m is None else f"<ele>{source.altitude_m:.2f}</ele>"
        text += f"<time>{_format_time(time)}</time>" if (time := source.capture_time) else ""
        text += f"<name>{_escape_xml(_format_title(row))}</name><desc>{_escape_xml(_format_description(row))}</desc>"
        lon = (round(point.lon, 7) + 180) % 360 - 180  # GPX has no +180.
        return f'<{tag} lat="{point.lat:.7f}" lon="{lon:.7f}">{text}</{tag}>\n'


def _build_footprint_rings(fix: Fix) -> list[Coordinates]:
    """Return the footprint of `fix` as closed, anticlockwise rings, split at the antimeridian."""
    return split_ring(fix.footprint[::-1])


def _format_title(row: Row) -> str:
    return str(row["file"]) if row.get("time_s") is None else f"{row['time_s']:.2f} s"


def _format_description(row: Row) -> str:
    return ", ".join(f"{name}: {value}" for name, value in row.items() if value is not None)


def _format_time(time: datetime) -> str:
    """Return `time` in ISO 8601: in UTC if it has a time zone, and otherwise without a zone."""
    text = (time.astimezone(UTC) if time.tzinfo else time).isoformat(timespec="milliseconds")
    return text.replace(".000", "").replace("+00:00", "Z")


def _escape_xml(text: str) -> str:
    """Escape `text`, and replace the characters that XML forbids with U+FFFD."""
    return html.escape(re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "\ufffd", text))
