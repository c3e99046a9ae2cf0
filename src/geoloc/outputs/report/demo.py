"""The demo's figure: the frames beside the map, and warped onto it at their fixes."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from geoloc.arrays import Image
from geoloc.files import write_atomically
from geoloc.geometry.homography import apply, compute_ground_outline, unit_to_pixels
from geoloc.index.reading import Index
from geoloc.outputs.images import encode_jpeg
from geoloc.results import Fix, Result

MAP_PX, COLUMNS = 960, 2
YELLOW = (255, 230, 0)


def write_demo_figure(path: Path, index: Index, frames: Sequence[tuple[str, Image, Result]]) -> None:
    """Write a JPEG of the map of `index` and of `frames`, each a caption, an image and its result, to `path`."""
    grid = index.grid.at_resolution(index.grid.resolution_m * index.grid.height / MAP_PX)
    map_image = index.read(grid)[0][:MAP_PX].copy()
    for frame_number, (_, image, result) in enumerate(frames, 1):
        if isinstance(result, Fix):
            unit_to_map = grid.plane_to_pixels @ result.unit_to_plane
            frame_to_map = unit_to_map @ np.linalg.inv(unit_to_pixels(image.shape[1], image.shape[0]))
            blurred = cv2.blur(image, (3, 3))
            cv2.warpPerspective(
                blurred, frame_to_map, map_image.shape[1::-1], map_image, borderMode=cv2.BORDER_TRANSPARENT
            )
            outline = apply(unit_to_map, compute_ground_outline(result.unit_to_plane)).round().astype(np.int32)
            cv2.polylines(map_image, [outline], True, YELLOW, 2, cv2.LINE_AA)
            _draw_label(map_image, str(frame_number), *outline.mean(axis=0).astype(int).tolist())
    _draw_label(map_image, "GENERATED imagery: a summer map, with frames of other seasons where they were found", 8, 22)
    height = MAP_PX * COLUMNS // len(frames)
    thumbnails = [_draw_label(cv2.resize(image, (height * 4 // 3, height)), title, 8, 22) for title, image, _ in frames]
    rows = [np.hstack(thumbnails[start : start + COLUMNS]) for start in range(0, len(frames), COLUMNS)]
    write_atomically(path, encode_jpeg(np.hstack([map_image, np.vstack(rows)])))


def _draw_label(image: Image, text: str, x: int, y: int) -> Image:
    """Draw `text` on a black box at pixel `x`, `y`, and return `image`."""
    (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.55, 1)
    cv2.rectangle(image, (x - 4, y - height - 5), (x + width + 4, y + 6), (0, 0, 0), cv2.FILLED)
    return cv2.putText(image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.55, YELLOW, 1, cv2.LINE_AA)
