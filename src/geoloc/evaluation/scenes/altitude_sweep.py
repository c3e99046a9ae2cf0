"""The altitude sweep: frames from one flying height, located in progressively larger and coarser maps."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from geoloc.arrays import Points
from geoloc.errors import GeolocError
from geoloc.evaluation.conditions import apply_effects, sample_pose
from geoloc.evaluation.scenes.area import SourceArea, open_area
from geoloc.evaluation.scenes.scene import Scene, Trial
from geoloc.evaluation.settings import Settings
from geoloc.frame import Frame, Telemetry
from geoloc.geometry.camera import Pose, unit_to_rays
from geoloc.geometry.grid import Grid
from geoloc.geometry.homography import UNIT_CENTRE, apply, compute_ground_outline
from geoloc.synthetic.frames import simulate_frame

MAP_SIZE_PX = 8192, 4320
WIDTH_PER_ALTITUDE = 2 * math.tan(math.radians(60 / 2))
"""The paper gives no field of view; 60° is assumed."""
DEFAULT_FRAME_COUNT, GENERATED_FRAME_COUNT = 100, 30
OFF_MAP_FRACTION = 0.1
MAX_SAMPLING_ATTEMPTS = 2000
"""The limit of rejection sampling for one frame's position. It suffices where 1 % of a map has data."""


def build_sweep_scenes(settings: Settings) -> list[Scene]:
    """Return a scene for each altitude in `settings.altitude`, or one scene of the whole area if that is `None`."""
    area = open_area(settings)
    finest_resolution_m = max(area.grid.resolution_m, settings.map_resolution_m or 0)
    if settings.altitude is None:
        altitude_m = round(area.grid.width * area.grid.resolution_m / WIDTH_PER_ALTITUDE)
        return [_SceneBuilder(settings, area, altitude_m, area.grid.at_resolution(finest_resolution_m)).build_scene()]
    scenes = []
    for altitude_m in sorted(settings.altitude):
        pixel_m = altitude_m * WIDTH_PER_ALTITUDE / MAP_SIZE_PX[0]
        grid = area.select_window(MAP_SIZE_PX[0] * pixel_m, MAP_SIZE_PX[1] * pixel_m, max(pixel_m, finest_resolution_m))
        scenes.append(_SceneBuilder(settings, area, altitude_m, grid).build_scene())
    return scenes


@dataclass(frozen=True)
class _SceneBuilder:
    """Samples the trials of one altitude, whose map is `grid`."""

    settings: Settings
    area: SourceArea
    altitude_m: int
    grid: Grid

    def build_scene(self) -> Scene:
        """Return the scene. It has fewer off-map trials than requested if the area has no room for them."""
        on_map_count = self.settings.frames or (GENERATED_FRAME_COUNT if self.area.landscape else DEFAULT_FRAME_COUNT)
        if (off_map_count := self.settings.off_map_frames) is None:
            off_map_count = round(OFF_MAP_FRACTION * on_map_count)
        trials = []
        for on_map, count in ((True, on_map_count), (False, off_map_count)):
            for index in range(count):
                if trial := self._sample_trial(index, on_map):
                    trials.append(trial)
                elif on_map:
                    raise GeolocError(
                        f"no whole frame fits on the imagery of {self.settings.area or 'the generated landscape'}; "
                        "use a larger map, flying_height=low or less tilt"
                    )
                else:
                    break
        return Scene(self.altitude_m, self.grid, self.area.read_map, self.area.fingerprint, trials)

    def _sample_trial(self, index: int, on_map: bool) -> Trial | None:
        """Return trial number `index`, or `None` if no position fits. It is independent of the number of trials."""
        pose_seed, image_seed = np.random.SeedSequence([self.settings.seed, self.altitude_m, on_map, index]).spawn(2)
        rng = np.random.default_rng(pose_seed)
        pose, telemetry = sample_pose(self.settings, rng)
        unit_to_plane = pose.rays_to_plane @ unit_to_rays(
            self.settings.hfov_deg, self.settings.frame_px[0] / self.settings.frame_px[1]
        )
        camera_m = self._sample_position(apply(unit_to_plane, compute_ground_outline(unit_to_plane)), on_map, rng)
        if camera_m is None:
            return None
        pose = replace(pose, east_m=float(camera_m[0]), north_m=float(camera_m[1]))
        camera, centre = map(self.grid.plane.to_wgs84, (camera_m, camera_m + apply(unit_to_plane, UNIT_CENTRE)))
        name = f"{'frame' if on_map else 'off-map'}-{index:03d}"
        return Trial(name, partial(self._render_frame, name, pose, telemetry, image_seed), camera, centre, on_map)

    def _sample_position(self, outline_m: Points, on_map: bool, rng: np.random.Generator) -> Points | None:
        """Return a camera position whose footprint `outline_m` is entirely inside the map, or entirely outside it.

        A footprint that is larger than the map contains the map instead.
        """
        outline_min_m, outline_max_m = outline_m.min(axis=0), outline_m.max(axis=0)
        map_min_m, map_max_m = _compute_bounds_m(self.grid)
        low_m, high_m = _compute_bounds_m(self.grid if on_map else self.area.grid) - (outline_min_m, outline_max_m)
        for _ in range(MAX_SAMPLING_ATTEMPTS):
            camera_m = low_m + rng.random(2) * (high_m - low_m)
            is_outside = ((camera_m + outline_max_m < map_min_m) | (camera_m + outline_min_m > map_max_m)).any()
            if (on_map or is_outside) and self.area.is_covered(outline_m + camera_m):
                return camera_m
        return None

    def _render_frame(self, name: str, pose: Pose, telemetry: Telemetry, seed: np.random.SeedSequence) -> Frame:
        settings, rng = self.settings, np.random.default_rng(seed)
        read_query, season = self.area.read_query, str(rng.choice(settings.season.names))
        if self.area.landscape and season != "same":
            read_query, season = self.area.landscape.reader(season), "same"
        pixel_m = 2 * pose.height_m * math.tan(math.radians(settings.hfov_deg / 2)) / settings.frame_px[0]
        resolution_m = max(pixel_m, self.area.query_resolution_m)
        image, _ = simulate_frame(read_query, self.grid.plane, pose, settings.hfov_deg, settings.frame_px, resolution_m)
        return Frame(apply_effects(settings, image, season, rng), telemetry, name)


def _compute_bounds_m(grid: Grid) -> Points:
    """Return the south-west and north-east corners of `grid`."""
    return apply(grid.pixels_to_plane, np.array([[0, grid.height], [grid.width, 0]]) - 0.5)
