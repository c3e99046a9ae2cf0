"""The rendering that all reports share. A report's template extends `page.html`."""

import base64
from pathlib import Path

import cv2
import numpy as np

from geoloc.arrays import Image, Mask
from geoloc.files import replace_atomically

WEBP_QUALITY = 70
TEMPLATE_PACKAGE = "geoloc.outputs.report"


def write_page(path: Path, template: str, package: str = TEMPLATE_PACKAGE, **values: object) -> None:
    """Render `template`, from the `templates/` of `package`, with `values` to `path`. Every value is escaped."""
    import jinja2  # Slow to load, and most commands write no page.

    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (package, TEMPLATE_PACKAGE)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        file.writelines(environment.get_template(template).generate(values))


def encode_webp_uri(image: Image, valid: Mask | None = None) -> str:
    """Return `image` as a WebP `data:` URI, transparent where `valid` is false."""
    pixels = image[..., ::-1] if valid is None else np.dstack([image[..., ::-1], valid * np.uint8(255)])
    encoded = cv2.imencode(".webp", pixels, [cv2.IMWRITE_WEBP_QUALITY, WEBP_QUALITY])[1]
    return "data:image/webp;base64," + base64.b64encode(encoded).decode()
