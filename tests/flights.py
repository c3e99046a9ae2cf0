"""Generated flights for the tests of tracking."""

import av
import cv2
import numpy as np

from geoloc.geometry.camera import Pose, camera_to_world, unit_to_rays
from geoloc.geometry.homography import unit_to_pixels

HFOV_DEG, SIZE = 70, (320, 240)


def create_pose(east_m, north_m, heading_deg=0, pitch_deg=-90, height_m=90):
    return Pose(east_m, north_m, height_m, camera_to_world(heading_deg, pitch_deg))


def render_frame(ground, grid, pose):
    """Return the image that a camera at `pose` takes of the flat `ground` image on `grid`."""
    pixels_to_rays = unit_to_rays(HFOV_DEG, SIZE[0] / SIZE[1]) @ np.linalg.inv(unit_to_pixels(*SIZE))
    to_ground = grid.plane_to_pixels @ pose.rays_to_plane @ pixels_to_rays
    return cv2.warpPerspective(ground, to_ground, SIZE, flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR)


def write_video(path, images, rate_hz):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            "libx264", rate_hz, width=SIZE[0], height=SIZE[1], options={"g": "5", "crf": "15"}
        )
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        container.mux(stream.encode())
    return path
