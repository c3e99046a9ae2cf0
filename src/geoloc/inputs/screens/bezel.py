"""Detection of a photographed screen, as a quadrilateral that a uniform bezel surrounds."""

from collections.abc import Iterator

import cv2
import numpy as np

from geoloc.arrays import Array, Image, Mask, Points

SEARCH_SIDE_PX = 200
DARK_THRESHOLDS = (14, 25, 38, 54, 72, 94, 120)  # A bezel is black, but exposure and ambient light brighten it.
MIN_TEXTURE_CONTRAST = 10  # Grey levels between neighbouring pixels. A wall or a bezel of any colour has less.
MIN_PLAIN_FRACTION = 0.7  # Of the image's border, for the screen to be segmented by texture.
MIN_COMPONENT_FRACTION = (
    0.003  # Of the image's area. Shadows split a screen into components; smaller ones may be lamps and logos.
)
SAME_AREA_RATIO = 1.02
MIN_SCREEN_FRACTION = 0.06  # Of the image's area.
MIN_FILL_FRACTION = 0.88  # Of the quadrilateral, by the outline that it was fitted to.
MIN_CORNER_SINE = 0.75  # Corners are within about 40° of square.
SAMPLE_COUNT, POINTS_PER_SAMPLE = (
    48,
    5,
)  # Samples along each side, and points averaged in each to suppress noise and moiré.
PROFILE_RADIUS = 0.012  # The half-length of an edge profile, as a fraction of the image's longer side.
MIN_EDGE_CONTRAST, MIN_EDGE_FRACTION = 10, 0.5
"""The screen must differ from the bezel by this many grey levels along this fraction of each side.

The rest may be shadow.
"""
BEZEL_TOLERANCE, MIN_UNIFORM_FRACTION = 8, 0.9
"""The bezel must be within this many grey levels of its smoothed brightness along this fraction of each side."""
LIGHTING_DEGREE = 4  # Of the polynomial that smooths the brightness. It can follow one reflection.
MAX_BEZEL_RANGE = 60  # Grey levels between the sides, one of which may reflect light.
MAX_BEZEL_TINT = 30  # Levels between the bezel's colour channels. Grass, soil and most water have more.

_KERNEL = np.ones((3, 3), np.uint8)


def find_screen_corners(image: Image) -> Points | None:
    """Return the screen's corners in pixels, clockwise from the top left, or `None` if no screen is found."""
    step = max(image.shape[:2]) / SEARCH_SIDE_PX
    double_size = cv2.cvtColor(cv2.resize(image, None, fx=2 / step, fy=2 / step), cv2.COLOR_RGB2GRAY)
    small = cv2.resize(double_size, None, fx=0.5, fy=0.5)  # Two bilinear steps suppress noise as a slower filter would.
    rough = (
        _fit_quadrilateral(hull) for mask in _generate_foreground_masks(small) for hull in _find_convex_hulls(mask)
    )
    fitted = (_fit_edges(image, (corners + 0.5) * step - 0.5) for corners in rough if corners is not None)
    scored = [(_score_edges(image, corners), corners) for corners in fitted if corners is not None]
    candidates = [
        (score, cv2.contourArea(corners.astype(np.float32)), corners)
        for score, corners in scored
        if score >= MIN_EDGE_FRACTION
    ]
    # Larger candidates are the outer edge of the bezel, or of bars on the screen.
    innermost = [
        candidate
        for candidate in candidates
        if candidate[1] <= SAME_AREA_RATIO * min(area for _, area, _ in candidates)
    ]
    return max(innermost, key=lambda candidate: candidate[0])[2] if candidates else None


def _generate_foreground_masks(grey: Array) -> Iterator[Mask]:
    """Yield candidate masks of the screen, segmented by texture and by brightness thresholds."""
    smooth = cv2.blur(grey, (3, 3))
    is_textured = cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, _KERNEL) > MIN_TEXTURE_CONTRAST
    if (
        np.concatenate([is_textured[1], is_textured[-2], is_textured[:, 1], is_textured[:, -2]]).mean()
        <= 1 - MIN_PLAIN_FRACTION
    ):
        yield cv2.erode(cv2.dilate(is_textured.view(np.uint8), _KERNEL), _KERNEL, iterations=2).view(bool)
        # The top-hat keeps only small bright features, which excludes the bezel's outer edge.
        is_bright_spot = cv2.morphologyEx(grey, cv2.MORPH_TOPHAT, _KERNEL, iterations=6) > MIN_TEXTURE_CONTRAST
        yield cv2.morphologyEx(is_bright_spot.view(np.uint8), cv2.MORPH_CLOSE, _KERNEL).view(bool)
    for threshold in DARK_THRESHOLDS:
        if np.count_nonzero(mask := grey > threshold) < 0.98 * grey.size:
            yield mask


def _find_convex_hulls(mask: Mask) -> Iterator[Array]:
    """Yield the hull of the largest component of `mask` that does not touch the border, and the hull of all such."""
    components = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, _KERNEL)
    components[[0, -1]] = components[:, [0, -1]] = 1
    cv2.floodFill(components, None, (0, 0), 0)
    if cv2.countNonZero(components) < MIN_SCREEN_FRACTION * mask.size:
        return
    contours, _ = cv2.findContours(components, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    large = [contour for contour in contours if cv2.contourArea(contour) >= MIN_COMPONENT_FRACTION * mask.size]
    large.sort(key=cv2.contourArea, reverse=True)
    for count in {1, len(large)} if large else ():
        if cv2.contourArea(hull := cv2.convexHull(np.concatenate(large[:count]))) >= MIN_SCREEN_FRACTION * mask.size:
            yield hull


def _fit_quadrilateral(hull: Array) -> Points | None:
    """Return the corners of a quadrilateral around `hull`, clockwise from the top left, or `None` if it fits badly."""
    if len(hull) < 4:
        return None
    corners = cv2.approxPolyN(hull.astype(np.float32), 4, ensure_convex=True).reshape(-1, 2).astype(float)
    if len(corners) != 4 or cv2.contourArea(hull) < MIN_FILL_FRACTION * cv2.contourArea(corners.astype(np.float32)):
        return None
    x, y = (corners - corners.mean(axis=0)).T
    corners = corners[np.argsort(np.arctan2(y, x))]
    return np.roll(corners, -np.diff(corners, axis=0, append=corners[:1])[:, 0].argmax(), axis=0)


def _sample_edge_profiles(image: Image, corners: Points) -> Iterator[tuple[Points, Points, Array]]:
    """Yield for each side its sample points, its outward normal, and the colour profiles from inside to outside."""
    radius_px = max(round(PROFILE_RADIUS * max(image.shape[:2])), 4)
    for start, end in zip(corners, np.roll(corners, -1, axis=0), strict=True):
        edge_points = start + np.linspace(0.06, 0.94, SAMPLE_COUNT * POINTS_PER_SAMPLE)[:, None] * (end - start)
        normal = (end - start)[::-1] * (1, -1) / np.linalg.norm(end - start)
        sample_points = edge_points[:, None] + np.arange(-radius_px, radius_px + 1)[:, None] * normal
        colours = cv2.remap(
            image, sample_points.astype(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
        colours = cv2.resize(colours.astype(np.float32), (colours.shape[1], SAMPLE_COUNT), interpolation=cv2.INTER_AREA)
        yield edge_points[POINTS_PER_SAMPLE // 2 :: POINTS_PER_SAMPLE], normal, cv2.blur(colours, (3, 1))


def _fit_edges(image: Image, corners: Points) -> Points | None:
    """Refine `corners` by fitting each side to the bezel's inner edge with sub-pixel precision, or return `None`."""
    lines = []
    for edge_points, normal, colours in _sample_edge_profiles(image, corners):
        contrast = np.abs(colours - colours[:, -1:]).mean(axis=2)[:, ::-1]
        first_contrast = (contrast > MIN_EDGE_CONTRAST).argmax(axis=1)
        edge_indices = np.flatnonzero(first_contrast)
        if len(edge_indices) < SAMPLE_COUNT / 3:
            return None
        rise = contrast[
            edge_indices[:, None],
            (first_contrast[edge_indices, None] + np.arange(-2, 4)).clip(0, contrast.shape[1] - 1),
        ]
        inward_px = first_contrast[edge_indices] + 3.5 - (rise / rise.max(axis=1, keepdims=True)).sum(axis=1)
        points = edge_points[edge_indices] + (contrast.shape[1] // 2 - inward_px)[:, None] * normal
        dx, dy, x, y = cv2.fitLine(points.astype(np.float32), cv2.DIST_L1, 0, 0.01, 0.01).ravel()
        lines.append([dy, -dx, dx * y - dy * x])
    intersections = np.cross(np.roll(lines, 1, axis=0), lines)
    if np.abs(intersections[:, 2]).min() < MIN_CORNER_SINE:
        return None
    fitted = intersections[:, :2] / intersections[:, 2:]
    is_in_view = np.abs(fitted / image.shape[1::-1] - 0.5).max() < 0.5 + PROFILE_RADIUS
    return fitted if is_in_view and cv2.isContourConvex(fitted.astype(np.float32)) else None


def _score_edges(image: Image, corners: Points) -> float:
    """Return the fraction of the weakest side along which the screen contrasts with the bezel.

    The score is 0 unless the bezel is uniform and has the same colour on all sides.
    """
    sides = np.array([colours for _, _, colours in _sample_edge_profiles(image, corners)])
    middle = sides.shape[2] // 2
    insides, bezels = sides[:, :, : middle - middle // 2], sides[:, :, middle + middle // 2 + 1 :]
    # A region that is as uniform inside as outside is a roof or a sports field.
    if not all(map(_is_uniform, bezels)) or all(map(_is_uniform, insides)):
        return 0
    colours = bezels.mean(axis=(1, 2))
    if np.ptp(colours.mean(axis=1)) > MAX_BEZEL_RANGE or np.ptp(colours.mean(axis=0)) > MAX_BEZEL_TINT:
        return 0
    has_contrast = np.abs(insides[:, :, -1] - bezels.mean(axis=2)).max(axis=2) > MIN_EDGE_CONTRAST
    return float(has_contrast.mean(axis=1).min())


def _is_uniform(strip: Array) -> bool:
    """Return whether the brightness of `strip` follows a smooth polynomial along the edge."""
    grey, steps = strip.mean(axis=2), np.linspace(-1, 1, SAMPLE_COUNT)
    lighting = np.polyval(np.polyfit(steps, grey.mean(axis=1), LIGHTING_DEGREE), steps)
    residuals = grey - lighting[:, None]
    return bool((abs(residuals).max(axis=1) <= BEZEL_TOLERANCE).mean() >= MIN_UNIFORM_FRACTION)
