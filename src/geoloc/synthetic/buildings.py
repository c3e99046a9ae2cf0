"""Generation of a house with its driveway, outbuildings and car."""

import numpy as np

from geoloc.arrays import Points
from geoloc.synthetic.shapes import Box, Color, LandBlock, Patch, make_rectangle, rotate_left

ROOF_COLORS = [
    (158, 98, 78),
    (136, 88, 72),
    (174, 120, 94),
    (104, 104, 108),
    (78, 80, 86),
    (146, 142, 136),
    (196, 196, 192),
]
CAR_COLORS = [(225, 225, 228), (40, 42, 48), (150, 44, 40), (52, 78, 130), (160, 164, 168)]
SOLAR_PANEL_COLOR = (44, 54, 80)
CHIMNEY_COLOR = (170, 160, 150)


def add_homestead(
    block: LandBlock, rng: np.random.Generator, center: Points, direction: Points, clearance_m: float
) -> None:
    """Add a house to `block`, aligned with `direction` and within about `clearance_m` of `center`."""

    def make_local_rectangle(forward_m: float, left_m: float, length_m: float, width_m: float) -> Points:
        return make_rectangle(
            center + forward_m * direction + left_m * rotate_left(direction), direction, length_m, width_m
        )

    def sample_color(colors: list[tuple[int, int, int]]) -> Color:
        return tuple(colors[rng.integers(len(colors))] + rng.normal(0, 3, 3))

    length_m, width_m = rng.uniform(1, 1.5) * min(clearance_m, 15), rng.uniform(0.6, 0.8) * min(clearance_m, 14)
    height_m, roof_color = rng.uniform(4, 8), sample_color(ROOF_COLORS)
    end_sign, side_sign = rng.choice([-1, 1], 2).tolist()
    driveway_m = end_sign * (length_m / 2 + 1.8)
    block.patches.append(
        Patch(
            make_local_rectangle(driveway_m, side_sign * clearance_m / 2, rng.uniform(3, 6), clearance_m + 2), "paving"
        )
    )
    if rng.random() < 0.6:
        terrace = make_local_rectangle(
            rng.uniform(-3, 3), -side_sign * width_m / 2, rng.uniform(4, 9), rng.uniform(5, 9)
        )
        block.patches.append(Patch(terrace, rng.choice(["paving", "dirt"])))
    if rng.random() < 0.12:
        block.patches.append(Patch(make_local_rectangle(-driveway_m - end_sign * 3, -side_sign * 3, 3.5, 6.5), "pool"))
    car = np.roll(make_local_rectangle(driveway_m, side_sign * clearance_m * 0.55, 1.8, 4.3), 1, axis=0)
    block.boxes.append(Box(car, 1.4, sample_color(CAR_COLORS), presence_probability=0.5))
    if rng.random() < 0.5:
        shed = make_local_rectangle(
            -end_sign * clearance_m * 0.8, side_sign * clearance_m * 0.55, *rng.uniform(2.5, 5.5, 2)
        )
        block.boxes.append(Box(shed, 2.5, sample_color(ROOF_COLORS), presence_probability=0.85))
    if rng.random() < 0.55:
        wing = make_local_rectangle(
            -end_sign * length_m * rng.uniform(0, 0.28), side_sign * width_m / 2, width_m * 0.7, width_m
        )
        block.boxes.append(Box(np.roll(wing, 1, axis=0), height_m - 1, roof_color, ridged=True))
    block.boxes.append(
        Box(make_local_rectangle(0, 0, length_m, width_m), height_m, roof_color, ridged=rng.random() < 0.88)
    )
    block.boxes.append(
        Box(make_local_rectangle(rng.uniform(-0.4, 0.4) * length_m, side_sign, 0.8, 0.8), 0, CHIMNEY_COLOR)
    )
    if rng.random() < 0.3:
        panels = make_local_rectangle(0, -side_sign * width_m / 4, length_m * rng.uniform(0.15, 0.7), width_m * 0.28)
        block.boxes.append(Box(panels, 0, SOLAR_PANEL_COLOR, presence_probability=0.8))
