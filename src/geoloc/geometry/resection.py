"""The residuals of a camera's map correspondences on the ground, and their Jacobian.

Horizontal positions are complex numbers, east + i north, in metres.
"""

import cv2
import numpy as np

from geoloc.arrays import Array, Points
from geoloc.geometry.camera import INTRINSICS, PARAMETER_COUNT, POSITION, ROTATION, Camera, Intrinsics, Pose

SHAPE_COUNT = 7
"""The parameters of the ground's shape: two gradients and three curvatures of its height, then two of stretch.

A map shows a slope foreshortened. That is of second order in the gradient, so a linearisation at level ground would
miss it without the stretch parameters."""
SHAPE = slice(PARAMETER_COUNT, PARAMETER_COUNT + SHAPE_COUNT)
"""Their block in a parameter vector, after the camera's."""
MIN_DESCENT = 0.02
"""Rays are clamped to this downward component, so that a poor initial camera cannot send them to infinity."""


class Resection:
    """The least-squares problem for `points_unit` and the (n, 3) `ground_m` that they show, centred on its mean.

    The ground's shape is evaluated at `smoothed_m`. At the points themselves, a false slope would absorb their noise.
    """

    def __init__(self, points_unit: Points, ground_m: Array, smoothed_m: Points) -> None:
        self._points_unit = points_unit
        self._positions_m, self._heights_m = ground_m[:, :2] @ (1, 1j), ground_m[:, 2]
        east, north = smoothed_m.T
        curvatures = np.array([east**2, north**2, 2 * east * north]) / self._positions_m.std()
        self._height_basis = np.vstack([east, north, curvatures - curvatures.mean(axis=1, keepdims=True)])
        self._stretch_basis = np.array([east - 1j * north, north + 1j * east])

    def initialise_camera(self, intrinsics: Intrinsics, up: Array) -> Camera:
        """Return the best camera in whose axes the unit vector `up` is vertical, by fitting a similarity."""
        axis = np.eye(3)[np.abs(up).argmin()]
        east = axis - axis @ up * up
        east /= np.linalg.norm(east)
        levelling = np.array([east, np.cross(up, east), up])
        offsets, _ = self._cast_rays(Camera(intrinsics, Pose(0, 0, 1, levelling)))
        centred = offsets - offsets.mean()
        scaled_rotation = np.vdot(centred, self._positions_m) / np.vdot(centred, centred)
        nadir_m = -scaled_rotation * offsets.mean()
        yaw = cv2.Rodrigues(np.array([0, 0, np.angle(scaled_rotation)]))[0]
        return Camera(intrinsics, Pose(nadir_m.real, nadir_m.imag, abs(scaled_rotation), yaw @ levelling))

    def linearise_residuals(self, camera: Camera, shape: Array) -> tuple[Array, Array]:
        """Return the residuals (observed - predicted) and the predictions' Jacobian, with a row for each parameter."""
        pose, intrinsics = camera.pose, camera.intrinsics
        offsets, descents = self._cast_rays(camera)
        drops_m = pose.height_m - self._heights_m - shape[:5] @ self._height_basis
        east, north, up = pose.rotation[:, :2, None]
        by_normalised = (east + 1j * north + up * offsets) * (drops_m / descents)
        from_centre = intrinsics.to_normalised(self._points_unit) + intrinsics.principal_point
        jacobian = np.zeros((SHAPE.stop, len(offsets)), complex)
        jacobian[POSITION] = np.broadcast_arrays(1, 1j, offsets)
        jacobian[ROTATION] = drops_m * [1j + offsets * offsets.imag, -1 - offsets * offsets.real, 1j * offsets]
        jacobian[INTRINSICS][:3] = -(by_normalised * from_centre.T).sum(axis=0), *-by_normalised
        jacobian[SHAPE] = np.vstack([-offsets * self._height_basis, self._stretch_basis])
        predicted_m = complex(pose.east_m, pose.north_m) + drops_m * offsets + shape[5:] @ self._stretch_basis
        return self._positions_m - predicted_m, jacobian

    def _cast_rays(self, camera: Camera) -> tuple[Array, Array]:
        """Return each ray's horizontal offset per metre of descent, and its downward component."""
        east, north, up = camera.back_project_points(self._points_unit).T
        descents = np.maximum(-up, MIN_DESCENT)
        return (east + 1j * north) / descents, descents
