"""The colours and lighting of the landscape in each season."""

from dataclasses import dataclass

from geoloc.errors import GeolocError
from geoloc.synthetic.shapes import Color


@dataclass(frozen=True)
class Season:
    """The sun's position and the colour palette of one season."""

    name: str
    sun_azimuth_deg: float
    sun_elevation_deg: float
    covers: dict[str, list[Color]]
    """The possible colours of a parcel, by land cover."""
    surfaces: dict[str, Color]
    """The colour of each surface, in drawing order."""
    leaf_colors: tuple[Color, Color]
    """The two ends of the colour range of deciduous trees."""
    leaf_opacity: float
    """The opacity of a deciduous crown."""
    snow_fraction: float = 0
    """The fraction of a roof that snow covers."""


def _build_surface_colors(grass: Color, water: Color, **overrides: Color) -> dict[str, Color]:
    return {
        "verge": grass,
        "bank": grass,
        "dirt": (166, 152, 126),
        "tuft": grass,
        "water": water,
        "paving": (168, 163, 154),
        "pool": (92, 170, 190),
        "street": (132, 131, 129),
        "road": (112, 113, 115),
        "paint": (200, 200, 196),
    } | overrides


_SEASONS = [
    Season(
        "spring",
        sun_azimuth_deg=140,
        sun_elevation_deg=46,
        covers={
            "crop": [(142, 122, 100), (160, 142, 116), (120, 102, 86), (96, 128, 76), (112, 138, 84), (164, 166, 84)],
            "meadow": [(104, 134, 78), (118, 140, 86)],
            "garden": [(100, 128, 76), (120, 134, 88)],
            "wood": [(88, 92, 64)],
        },
        surfaces=_build_surface_colors((108, 126, 80), (78, 98, 96)),
        leaf_colors=((84, 116, 62), (126, 144, 80)),
        leaf_opacity=0.85,
    ),
    Season(
        "summer",
        sun_azimuth_deg=195,
        sun_elevation_deg=60,
        covers={
            "crop": [(186, 170, 124), (170, 154, 112), (74, 106, 66), (88, 118, 72), (128, 136, 86), (150, 130, 104)],
            "meadow": [(102, 124, 76), (130, 138, 90)],
            "garden": [(94, 118, 72), (128, 132, 90)],
            "wood": [(54, 70, 48)],
        },
        surfaces=_build_surface_colors((112, 122, 80), (54, 82, 84)),
        leaf_colors=((56, 86, 52), (88, 114, 62)),
        leaf_opacity=1,
    ),
    Season(
        "autumn",
        sun_azimuth_deg=220,
        sun_elevation_deg=36,
        covers={
            "crop": [(122, 102, 84), (102, 86, 74), (168, 152, 120), (148, 130, 102), (110, 124, 84)],
            "meadow": [(118, 124, 84), (138, 134, 94)],
            "garden": [(108, 118, 80), (130, 126, 90)],
            "wood": [(98, 80, 58)],
        },
        surfaces=_build_surface_colors((124, 120, 86), (62, 78, 84)),
        leaf_colors=((104, 108, 58), (158, 112, 60)),
        leaf_opacity=0.9,
    ),
    Season(
        "winter",
        sun_azimuth_deg=170,
        sun_elevation_deg=25,
        covers={
            "crop": [(218, 221, 227), (208, 211, 217), (192, 191, 192), (164, 158, 152)],
            "meadow": [(218, 222, 228), (204, 208, 210)],
            "garden": [(212, 216, 222), (196, 199, 202)],
            "wood": [(186, 186, 190)],
        },
        surfaces=_build_surface_colors((190, 190, 190), (62, 76, 90), dirt=(160, 154, 148), pool=(180, 196, 208)),
        leaf_colors=((84, 74, 68), (116, 102, 90)),
        leaf_opacity=0.5,
        snow_fraction=0.55,
    ),
]
SEASONS = tuple(season.name for season in _SEASONS)


def get_season(name: str) -> Season:
    if name not in SEASONS:
        raise GeolocError(f"{name!r} is not a season; choose from {', '.join(SEASONS)}")
    return _SEASONS[SEASONS.index(name)]
