"""Projects between a located frame and the ground, and gives each ground point its radius."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from geoloc.arrays import Array, Matrix, Points
from geoloc.geometry.camera import Camera, world_to_plane
from geoloc.geometry.ground import GroundError, GroundModel
from geoloc.geometry.homography import UNIT_CENTRE, compute_ground_outline
from geoloc.geometry.radius import SIGMAS_IN_INTERVAL95, SIGMAS_IN_RADIUS95
from geoloc.geometry.raycast import HeightFunction, intersect_terrain

MAX_RANGE_HEIGHTS = 100
"""A ray of this length meets the ground at about 0.5°, and counts as sky."""
MIN_CENTRE_DEPRESSION_SINE = 0.1
"""About 6°. Nearer the horizon, the ground at the image's centre is too uncertain to represent the frame."""


def select_centre(unit_to_world: Matrix) -> Points:
    """Return the unit square's centre or, if its ray is near the horizon, the centroid of the visible ground."""
    ray = unit_to_world @ (*UNIT_CENTRE, 1)
    if -ray[2] > MIN_CENTRE_DEPRESSION_SINE * np.linalg.norm(ray):
        return UNIT_CENTRE
    outline = compute_ground_outline(-unit_to_world)
    return outline.mean(axis=0) if len(outline) else UNIT_CENTRE


@dataclass(frozen=True)
class Projection:
    """A camera over a ground model. Image points are in the unit square, and ground points on the index's plane."""

    camera: Camera
    ground: GroundModel

    @property
    def camera_m(self) -> Array:
        """The camera's east, north and up."""
        return self.camera.pose.centre_m

    @property
    def terrain(self) -> HeightFunction | None:
        return self.ground.terrain

    @property
    def unit_to_world(self) -> Matrix:
        """From the unit square to the rays that `to_ground` casts, in the world's axes."""
        return self._ray_correction @ self.camera.pose.rotation @ self.camera.intrinsics.unit_to_rays

    @cached_property
    def _ray_correction(self) -> Matrix:
        """Redirects the camera's rays so that they meet the plane where the ground model's homography says."""
        if self.ground.surface or self.ground.unit_to_plane is None:
            return np.eye(3)
        rays_to_plane = world_to_plane(*self.camera_m)
        plane_to_plane = self.ground.unit_to_plane @ np.linalg.inv(self.camera.unit_to_plane)
        return np.linalg.solve(rays_to_plane, plane_to_plane @ rays_to_plane)

    def to_ground(self, points_unit: Points) -> Array:
        """Return the (n, 3) east, north and height of the ground at `points_unit`, or NaN for the sky."""
        return self._cast_rays(self.camera.back_project_points(points_unit) @ self._ray_correction.T)

    def to_unit(self, points_m: Points) -> Points:
        """Return the image of the ground at `points_m`, or NaN behind the camera. Occlusion is ignored."""
        rays = np.c_[points_m, self.ground.sample_heights_m(np.nan_to_num(points_m))] - self.camera_m
        return self.camera.project_points(self.camera_m + rays @ np.linalg.inv(self._ray_correction).T)

    def locate_centre(self) -> tuple[Points, Array]:
        """Return the image point that `select_centre` chooses, and the ground there."""
        centre = select_centre(self.unit_to_world)
        ground_m = self.to_ground(centre[None])[0]
        return centre, np.where(np.isnan(ground_m), (*self.ground.error.centre_m, 0), ground_m)

    def compute_radius95_m(self, ground_m: Array) -> Array:
        """Return the 95 % radius, including the map's accuracy, of points that `to_ground` returned."""
        error, rays = self.ground.error, ground_m - self.camera_m
        radii_m = SIGMAS_IN_RADIUS95 * error.compute_sigma_m(ground_m[:, :2])
        if self.ground.surface:
            # A ray that grazes a slope, or just clears a ridge, may meet the ground much farther away.
            outwards = rays * (1, 1, 0) / (np.linalg.norm(rays[:, :2], axis=1, keepdims=True) + 1e-9)
            for offsets_m in (-radii_m, radii_m):
                shifts_m = self._cast_rays(rays + offsets_m[:, None] * outwards) - ground_m
                distances_m = np.linalg.norm(shifts_m[:, :2], axis=1)
                radii_m = np.fmax(radii_m, distances_m)
        elif isinstance(error, GroundError):
            # An error in the ground's height moves the point along its ray.
            shifts_m = error.compute_height_sigma_m(ground_m[:, :2]) * np.hypot(rays[:, 0], rays[:, 1]) / rays[:, 2]
            radii_m = np.hypot(radii_m, SIGMAS_IN_INTERVAL95 * shifts_m)
        return np.hypot(radii_m, self.ground.map_accuracy_m)

    def _cast_rays(self, rays: Array) -> Array:
        rays = rays / np.linalg.norm(rays, axis=1, keepdims=True)
        if surface := self.ground.surface:
            ranges_m = intersect_terrain(surface, self.camera_m, rays, MAX_RANGE_HEIGHTS)
        else:
            ranges_m = self.camera_m[2] / np.where(-rays[:, 2] * MAX_RANGE_HEIGHTS > 1, -rays[:, 2], np.nan)
        return self.camera_m + ranges_m[:, None] * rays
