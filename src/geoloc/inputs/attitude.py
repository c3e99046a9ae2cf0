"""Conversions from recorded attitude conventions to the gimbal angles of `Telemetry`."""

import math
from dataclasses import replace

from geoloc.frame import Telemetry
from geoloc.geometry.camera import camera_to_world, compute_gimbal_angles_deg, compute_heading_deg

MAX_KEPT_ROLL_DEG = 10  # A larger roll is valid only with the heading and pitch recorded with it.

_FORWARD_TO_NADIR = camera_to_world(0, 0).T @ camera_to_world(0)


def convert_gimbal_attitude(
    yaw_deg: float | None, pitch_deg: float | None, roll_deg: float | None, aircraft_yaw_deg: float | None = None
) -> Telemetry:
    """Convert gimbal angles, whose pitch is -90 at nadir. `aircraft_yaw_deg` replaces an unrecorded yaw."""
    if not (yaw_deg or pitch_deg or roll_deg):  # The DJI Minis write zeros for "not recorded".
        yaw_deg = pitch_deg = roll_deg = None
    return normalise_roll(aircraft_yaw_deg if yaw_deg is None else yaw_deg, pitch_deg, roll_deg)


def convert_aircraft_attitude(
    yaw_deg: float | None, pitch_deg: float | None, roll_deg: float | None, rotation_deg: float = 0
) -> Telemetry:
    """Convert an aircraft's angles for a fixed nadir camera whose image top points to the nose.

    Photogrammetry software uses this convention for every camera, with all zeros for "not recorded". `rotation_deg` is
    the
    clockwise rotation that was applied to the image afterwards.
    """
    if not (yaw_deg or pitch_deg or roll_deg):
        return Telemetry()
    rotation = camera_to_world(yaw_deg or 0, pitch_deg or 0, roll_deg or 0) @ _FORWARD_TO_NADIR
    heading_deg, camera_pitch_deg, camera_roll_deg = compute_gimbal_angles_deg(rotation)
    return normalise_roll(None if yaw_deg is None else heading_deg, camera_pitch_deg, camera_roll_deg - rotation_deg)


def normalise_roll(yaw_deg: float | None, pitch_deg: float | None, roll_deg: float | None) -> Telemetry:
    """Return the equivalent angles with a roll within ±90°, so that the heading is near that of the image's top."""
    rotation_deg = 0
    if pitch_deg is not None and roll_deg is not None:
        if abs(math.remainder(roll_deg, 360)) > 90:
            rotation_deg, pitch_deg, roll_deg = 180, -180 - pitch_deg, roll_deg + 180
        roll_deg = math.remainder(roll_deg, 360)
    heading_deg = None if yaw_deg is None else (yaw_deg + rotation_deg) % 360
    return Telemetry.from_record(heading_deg=heading_deg, pitch_deg=pitch_deg, roll_deg=roll_deg)


def override_telemetry(override: Telemetry, recorded: Telemetry) -> Telemetry:
    """Return `override` with its unknown fields filled from `recorded`.

    If `override` has a heading or pitch, a recorded roll above `MAX_KEPT_ROLL_DEG` is dropped along with the recorded
    pitch, because the three recorded angles are valid only together.
    """
    if (override.heading_deg, override.pitch_deg) != (None, None) and abs(recorded.roll_deg or 0) > MAX_KEPT_ROLL_DEG:
        top_heading_deg = None
        if recorded.heading_deg is not None and recorded.pitch_deg is not None:
            top_heading_deg = compute_heading_deg(
                camera_to_world(recorded.heading_deg, recorded.pitch_deg, recorded.roll_deg or 0)
            )
        recorded = replace(recorded, heading_deg=top_heading_deg, pitch_deg=None, roll_deg=None)
    return override.fill_from(recorded)
