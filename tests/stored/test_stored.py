"""Indexes that an earlier release wrote must keep opening. Add a directory for each new format, and regenerate none.

`format-1` covers the generated landscape, with a small untrained encoder. `format-2` covers the same landscape, with a
second map sheet further east.
"""

from pathlib import Path

import numpy as np
import pytest

from geoloc import Locator, Telemetry
from geoloc.geometry.geodesy import LatLon
from geoloc.index.level import Window

# The format 1 encoder has no stored graph and is not of the pretrained architecture, so opening it needs torch.
SAMPLES = [
    pytest.param(path, id=path.name, marks=pytest.mark.extras if path.name == "format-1" else ())
    for path in sorted(Path(__file__).parent.glob("format-*"))
]


@pytest.mark.parametrize("directory", SAMPLES)
def test_stored_index_locates_its_photo(directory):
    locator = Locator.open(directory / "index")
    fix = locator.locate(directory / "generated.jpg", telemetry=Telemetry(100, 0, -90, 0, 70))
    assert LatLon(fix.center_lat, fix.center_lon).compute_distance_m(LatLon(44.999955, -29.999873)) < 1
    assert fix.height_m == pytest.approx(100, abs=2)


@pytest.mark.parametrize("directory", SAMPLES)
def test_stored_levels_are_consistent_with_their_imagery_and_encoder(directory):
    locator = Locator.open(directory / "index")
    assert np.ptp(locator.index.terrain(np.array([[-100.0, 0], [100, 0]]))) > 0
    for level in locator.index.levels:
        extent = Window(0, 0, *level.shape[::-1])
        (image, mask), cells = level.read_image(extent), level.read_cells(extent)
        recomputed = level.whitening(locator.embedder(image[None], mask[None])[0])[cells.valid]
        # JPEG compression lowers the cosine similarity. Unrelated cells average 0.
        assert (recomputed * cells.valid_vectors).sum(1).mean() > 0.3
        assert (level.find_nearest_cells(cells.valid_vectors, 1, 4)[:, 0] == cells.positions).all(axis=1).mean() > 0.95
