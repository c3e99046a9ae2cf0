"""OpenDroneMap's `geo.txt`: a line with the CRS, then a line for each photo."""

import logging
import re

from geoloc.outputs.formats.tables import Columns, Format
from geoloc.outputs.source import SourceImage
from geoloc.outputs.survey import odm
from geoloc.results import Fix, Result

logger = logging.getLogger(__name__)


class GeoTxt(Format):
    """OpenDroneMap's `geo.txt`. Either every position in it has an altitude, or none has.

    OpenDroneMap takes a missing altitude as 0 m, so one such line among the others would distort the model.
    """

    _NO_ALTITUDES_COMMENT = "# No altitude is known. Written by geoloc\n"
    signature = (
        odm.build_signature(" geoloc")
        + rf"|\A[^\n]*\n{re.escape(_NO_ALTITUDES_COMMENT)}(\S+( -?\d+\.(\d{{2}}|\d{{7}})){{2}}\n)*\Z"
    )

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self.header = odm.format_header(columns.crs) + ("" if columns.has_altitudes else self._NO_ALTITUDES_COMMENT)

    def format_record(self, result: Result, source: SourceImage) -> str:
        if not isinstance(result, Fix) or result.lat is None:
            return ""
        position = f"{source.flat_name or result.file} {odm.format_xy(result.position, self.columns.crs)}"
        if not self.columns.has_altitudes:
            return f"{position}\n"  # Fields are positional, so the accuracies cannot follow.
        if source.altitude_m is None:
            logger.warning("%s lacks the altitude tag of the other photos, so geo.txt has it as a comment", result.file)
            return f"# {position} has no altitude. Written by geoloc\n"
        accuracy = f"{odm.compute_sigma_m(result):.2f}"
        # With angles of nan, OpenDroneMap keeps those in the photo's tags; zeros would replace them.
        return f"{position} {source.altitude_m:.2f} nan nan nan {accuracy} {accuracy} geoloc\n"
