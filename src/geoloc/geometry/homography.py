"""Plane-to-plane transforms as 3 × 3 matrices."""

import numpy as np

from geoloc.arrays import Matrix, Points

UNIT_CORNERS = np.array([[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]])
UNIT_CENTRE = np.array([0.5, 0.5])


def apply(matrix: Matrix, points: Points) -> Points:
    """Return one point, or an array of points, transformed by the homography `matrix`."""
    homogeneous = points @ matrix[:, :2].T + matrix[:, 2]
    return homogeneous[..., :2] / homogeneous[..., 2:]


def build_translation(x: float, y: float) -> Matrix:
    return np.array([[1.0, 0, x], [0, 1, y], [0, 0, 1]])


def build_similarity(scale: float, rotation_deg: float = 0) -> Matrix:
    """Return the matrix that scales about the origin and rotates from the x axis towards the y axis."""
    cos, sin = scale * np.cos(np.radians(rotation_deg)), scale * np.sin(np.radians(rotation_deg))
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def unit_to_pixels(width: int, height: int) -> Matrix:
    """Return the matrix from the unit square, which spans the whole image, to pixels with integer centres."""
    return np.array([[width, 0, -0.5], [0, height, -0.5], [0, 0, 1]])


def compute_jacobian(matrix: Matrix, point: Points) -> Matrix:
    """Return the 2 × 2 Jacobian of the homography `matrix` at `point`."""
    depth = matrix[2, :2] @ point + matrix[2, 2]
    return (matrix[:2, :2] - np.outer(apply(matrix, point), matrix[2, :2])) / depth


def compute_ground_outline(unit_to_plane: Matrix, max_depth_ratio: float = 5) -> Points:
    """Return the unit square as a polygon, clipped at `max_depth_ratio` times the depth of its nearest corner."""
    inverse_depths = UNIT_CORNERS @ unit_to_plane[2, :2] + unit_to_plane[2, 2]
    margins = inverse_depths - inverse_depths.max() / max_depth_ratio
    outline = []
    for current, following in enumerate((1, 2, 3, 0)):
        if margins[current] >= 0:
            outline.append(UNIT_CORNERS[current])
        if margins[current] * margins[following] < 0:
            fraction = margins[current] / (margins[current] - margins[following])
            outline.append(UNIT_CORNERS[current] + fraction * (UNIT_CORNERS[following] - UNIT_CORNERS[current]))
    return np.array(outline).reshape(-1, 2)
