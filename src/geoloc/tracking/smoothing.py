"""A two-filter smoother over the keyframes of one chain. Each other frame then follows from its keyframe."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, product

from geoloc.geometry.camera import Camera
from geoloc.geometry.raycast import HeightFunction
from geoloc.tracking.filter import FilterState, predict_state, update_state
from geoloc.tracking.fusion import compute_difference, fuse_cameras, inflate_to_cover, is_consistent
from geoloc.tracking.kinematics import MAX_ACCELERATION_M_S2
from geoloc.tracking.motion import Motion
from geoloc.tracking.reporting import TrackPoint

MIN_DECISIVE_FIXES = 2
"""A conflict in one direction is decided by a hypothesis from the other direction that has this many fixes."""


def smooth_chain(points: Sequence[TrackPoint], terrain: HeightFunction | None) -> Iterator[Camera | None]:
    """Yield the smoothed camera of each of `points`, or None where no map fix is linked to it.

    The first point is a keyframe. If it has a motion, its state stands for the earlier part of the chain.
    """
    starts = [index for index, point in enumerate(points) if point.is_keyframe]
    keyframes = [points[index] for index in starts]
    fixes, motions = [each.measured for each in keyframes], [each.motion for each in keyframes[1:]]
    first = keyframes[0].state
    forward = [each for _, each in _run_filter(first if first and first.fix_count else None, fixes, motions, terrain)]
    reversed_motions = [each and each.reversed for each in motions[::-1]]
    # The forward state already includes a frame's own fix, so the backward state includes it only in a conflict.
    backward = [
        updated if any(each and each.alternative for each in (predicted, updated)) else predicted
        for predicted, updated in _run_filter(None, fixes[::-1], reversed_motions, terrain)
    ][::-1]
    states = [*map(_fuse_directions, forward, backward, strict=True), None]
    for (start, stop), (state, following) in zip(pairwise([*starts, len(points)]), pairwise(states), strict=True):
        yield state.combined if state else None
        yield from _propagate_between(
            points[start : stop + (following is not None)], stop - start, state, following, terrain
        )


def _run_filter(
    state: FilterState | None,
    fixes: Sequence[Camera | None],
    motions: Sequence[Motion | None],
    terrain: HeightFunction | None,
) -> Iterator[tuple[FilterState | None, FilterState | None]]:
    """Yield the states before and after each of `fixes`, from `state`. `motions` lead from each fix to the next."""
    for fix, motion in zip(fixes, [*motions, None], strict=True):
        updated = update_state(state, fix)
        yield state, updated
        state = predict_state(updated, motion, terrain)


def _fuse_directions(forward: FilterState | None, backward: FilterState | None) -> FilterState | None:
    """Return the fusion of the consistent hypotheses of `forward` and `backward`, or a state that has both."""
    if forward is None or backward is None:
        return forward or backward
    for state, other in product((forward, backward), repeat=2):
        if state is other:
            continue
        if is_consistent(state.camera, other.camera):
            is_decided = max(state.fix_count, other.fix_count) >= MIN_DECISIVE_FIXES
            alternative = None if is_decided else state.alternative or other.alternative
            return replace(forward, camera=_fuse_symmetrically(state.camera, other.camera), alternative=alternative)
        if (
            state.alternative
            and other.fix_count >= MIN_DECISIVE_FIXES
            and is_consistent(state.alternative, other.camera)
        ):
            return replace(forward, camera=_fuse_symmetrically(state.alternative, other.camera), alternative=None)
    # The odometry failed between two fixes, either before or after this frame, or a single fix is false.
    preferred, other = sorted(
        (forward, backward), key=lambda each: (each.fix_count < MIN_DECISIVE_FIXES, each.camera.radius95_m)
    )
    return replace(forward, camera=preferred.camera, alternative=other.camera)


def _fuse_symmetrically(first: Camera, second: Camera) -> Camera:
    return fuse_cameras(*sorted((first, second), key=lambda camera: -camera.radius95_m))


def _propagate_between(
    points: Sequence[TrackPoint],
    count: int,
    state: FilterState | None,
    following: FilterState | None,
    terrain: HeightFunction | None,
) -> Iterator[Camera | None]:
    """Yield the cameras of `points[1:count]`, which follow the keyframe `points[0]`.

    If the next keyframe has the state `following`, it is the last of `points`. The misclosure against it is then
    distributed over time, so that the track has no steps. A frame whose motion was misread, so that no aircraft could
    have passed it between the keyframes, is interpolated instead.
    """
    end = predict_state(state, points[-1].motion, terrain) if following and count > 1 else None
    is_closed = end and following and is_consistent(end.camera, following.camera)
    duration_s = abs(points[-1].time_s - points[0].time_s)
    is_current = not any(point.staleness.duration_s for point in points)
    for point in points[1:count]:
        predicted = predict_state(state, point.motion, terrain)
        camera = predicted.combined if predicted else None
        if state and camera and end and following and is_closed and camera.intrinsics.is_known:
            fraction = min(abs(point.time_s - points[0].time_s) / (duration_s or 1), 1)
            camera = camera.apply_step(fraction * compute_difference(end.camera, following.camera))
            interpolated = state.camera.apply_step(fraction * compute_difference(state.camera, following.camera))
            max_deviation_m = camera.radius95_m + MAX_ACCELERATION_M_S2 * duration_s**2 / 8
            if is_current and math.dist(camera.pose.position_m, interpolated.pose.position_m) > max_deviation_m:
                camera = replace(interpolated, covariance=camera.covariance)
        elif camera and end and following and not is_closed:
            shifted = camera.apply_step(compute_difference(end.camera, following.camera))
            camera = inflate_to_cover(camera, replace(shifted, covariance=following.camera.covariance))
        yield camera
