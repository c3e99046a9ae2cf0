"""Simulation of phone screenshots and of photos of a screen."""

import cv2
import numpy as np

from geoloc.arrays import Image, Points
from geoloc.geometry.homography import UNIT_CORNERS, apply

BAR_GREYS = (0, 0, 18, 32, 245, 255)
BEZEL_GREYS = (5, 15, 30, 45, 70)


def simulate_screenshot(
    photo: Image, rng: np.random.Generator, size: tuple[int, int] = (1080, 2340)
) -> tuple[Image, Points]:
    """Return `photo` between bars that contain text, buttons and thumbnails, and its corners in pixels."""
    (width, height), grey = size, int(rng.choice(BAR_GREYS))
    screen, text_color = np.full((height, width, 3), grey, np.uint8), (255 - grey,) * 3
    scale = min(width / photo.shape[1], height / photo.shape[0])
    scaled_photo = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)[:height, :width]
    rows, columns = scaled_photo.shape[:2]
    left, top = (width - columns) // 2, round((height - rows) * rng.uniform(0.3, 0.6))
    unit_px = min(size) // 12
    cv2.putText(
        screen,
        "9:41  DJI_0042.JPG",
        (unit_px // 2, unit_px),
        cv2.FONT_HERSHEY_SIMPLEX,
        unit_px / 60,
        text_color,
        unit_px // 25,
    )
    for slot in range(1, 11, 2):
        cv2.circle(screen, (slot * unit_px + unit_px, height - unit_px), unit_px // 3, text_color, unit_px // 20)
        screen[-3 * unit_px : -2 * unit_px, slot * unit_px : (slot + 1) * unit_px] = cv2.resize(
            photo, (unit_px, unit_px)
        )
    screen[top : top + rows, left : left + columns] = scaled_photo
    return screen, UNIT_CORNERS * (columns, rows) + (left, top) - 0.5


def simulate_screen_photo(
    photo: Image, rng: np.random.Generator, size: tuple[int, int] = (1600, 1200)
) -> tuple[Image, Points]:
    """Return a simulated photo of a screen that shows `photo`, and the corners of `photo` in pixels.

    The screen has a bezel and is rotated by up to 25°, with uneven lighting, moiré, blur and noise.
    """
    rows, columns = photo.shape[:2]
    bezel_px = round(columns * rng.uniform(0.03, 0.08))
    screen = cv2.copyMakeBorder(
        photo, bezel_px, bezel_px, bezel_px, bezel_px, cv2.BORDER_CONSTANT, value=(0, 0, 0)
    ).astype(np.float32)
    black_level = rng.choice(BEZEL_GREYS)
    stripes = 1 + 0.04 * np.sin(np.arange(screen.shape[1]) * rng.uniform(0.1, 0.5))[:, None]
    screen = black_level + screen * (stripes * rng.uniform(0.85, 1.05, 3) * (1 - black_level / 255)).astype(np.float32)

    focal_px = max(size) * rng.uniform(0.7, 1.3)
    distance = focal_px * max(columns / size[0], rows / size[1]) / rng.uniform(0.55, 0.75)
    rotation = cv2.Rodrigues(np.radians(rng.uniform(-1, 1, 3) * (20, 25, 8)))[0]
    centre = rotation @ (-screen.shape[1] / 2, -screen.shape[0] / 2, 0) + (
        *rng.uniform(-0.04, 0.04, 2) * columns,
        distance,
    )
    intrinsics = np.array([[focal_px, 0, size[0] / 2], [0, focal_px, size[1] / 2], [0, 0, 1]])
    to_image = intrinsics @ np.column_stack([rotation[:, :2], centre])

    background = rng.uniform(60, 200, (4, 5, 1)) + rng.uniform(-25, 25, (4, 5, 3))
    image = cv2.resize(background.astype(np.float32), size, interpolation=cv2.INTER_NEAREST)
    cv2.warpPerspective(screen.astype(np.float32), to_image, size, image, borderMode=cv2.BORDER_TRANSPARENT)
    image += cv2.resize(rng.uniform(0, 20, (2, 3)).astype(np.float32), size, interpolation=cv2.INTER_CUBIC)[..., None]
    image = cv2.GaussianBlur(image, (0, 0), max(size) / 1400) + 3 * rng.standard_normal(image.shape, np.float32)
    return image.clip(0, 255).astype(np.uint8), apply(to_image, UNIT_CORNERS * (columns, rows) + bezel_px - 0.5)
