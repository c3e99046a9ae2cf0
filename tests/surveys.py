"""Generated lawnmower surveys over the generated landscape."""

import math

import cv2
import numpy as np

from geoloc import Frame, Telemetry
from geoloc.geometry.camera import Pose, camera_to_world
from geoloc.geometry.homography import apply
from geoloc.synthetic.frames import simulate_frame

HFOV_DEG, SIZE_PX, RESOLUTION_M = 70, (400, 300), 0.3
ROW_SPACING_M, TREE_SPACING_M = 7.2, 4.8


def plan_survey(strip_count, strip_length, height_m=70, pitch_deg=-90, centre_m=(0, 0), seed=0):
    """Return the poses of north-south strips with about 65 % forward and 45 % side overlap."""
    rng, poses = np.random.default_rng(seed), []
    for strip in range(strip_count):
        direction = -1 if strip % 2 else 1
        for position in range(strip_length):
            east = 0.77 * (strip - (strip_count - 1) / 2)
            north = 0.37 * direction * (position - (strip_length - 1) / 2)
            east_m, north_m, up_m = height_m * (np.array([east, north, 1]) + rng.normal(0, 0.02, 3))
            angles_deg = np.array([90 - 90 * direction, pitch_deg, 0]) + rng.normal(0, 2, 3)
            poses.append(Pose(centre_m[0] + east_m, centre_m[1] + north_m, up_m, camera_to_world(*angles_deg)))
    return poses


def make_reader(image, grid):
    """Return a reader for `simulate_frame` of the pre-rendered `image`, which is much faster than the landscape's."""

    def read_window(window):
        homography = (window.plane_to_pixels @ grid.pixels_to_plane)[:2]
        pixels = cv2.warpAffine(image, homography, (window.width, window.height), borderMode=cv2.BORDER_REPLICATE)
        return pixels, np.ones(pixels.shape[:2], bool)

    return read_window


def photograph_survey(read, plane, poses, terrain=None):
    """Yield a noisy frame for each of `poses`, whose telemetry is only the field of view."""
    for index, pose in enumerate(poses):
        image, _ = simulate_frame(read, plane, pose, HFOV_DEG, SIZE_PX, RESOLUTION_M, terrain)
        noise = np.random.default_rng(index).normal(0, 2, (*image.shape[:2], 1))
        yield Frame((image + noise).clip(0, 255).astype(np.uint8), Telemetry(hfov_deg=HFOV_DEG), f"{index:04}.jpg")


def plant_orchard(image, grid, half_width_m, variation, seed=0):
    """Return `image` with a square of trees in rows at its centre. With a `variation` of 0 they are identical."""
    rng = np.random.default_rng(seed)
    corners_px = apply(grid.plane_to_pixels, half_width_m * np.array([[-1, 1], [1, -1]]))
    (left, top), (right, bottom) = np.rint(corners_px).astype(int)
    image = image.copy()
    image[top:bottom, left:right] = 150, 125, 95
    for x in range(left + 10, right - 10, math.ceil(ROW_SPACING_M / grid.resolution_m)):
        for y in range(top + 10, bottom - 10, math.ceil(TREE_SPACING_M / grid.resolution_m)):
            shift_x, shift_y, size, shade = variation * rng.normal(size=4)
            centre = np.rint(16 * np.array([x + shift_x, y + shift_y])).astype(int)
            radius = round(16 * (1.7 + 0.2 * size) / grid.resolution_m)
            cv2.circle(image, centre + 40, radius, (45, 40, 35), cv2.FILLED, cv2.LINE_AA, 4)
            cv2.circle(image, centre, radius, (55, 100 + 12 * shade, 50), cv2.FILLED, cv2.LINE_AA, 4)
    return image
