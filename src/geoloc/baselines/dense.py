"""Dense embeddings of a whole map, computed block by block with a fully convolutional network."""

from collections.abc import Callable

import numpy as np
import torch

from geoloc.arrays import Array
from geoloc.baselines.area import Area, iterate_blocks
from geoloc.geometry.rectify import SIZE_STEP_PX
from geoloc.index.cells import CELL_PX


def embed_area(area: Area, embed: Callable[[Array, Array], Array | torch.Tensor], dimensions: int) -> torch.Tensor:
    """Return the (rows, columns, dimensions) embeddings of `area`. `embed` maps images and masks to channels-last."""
    rows, columns = (side // SIZE_STEP_PX * SIZE_STEP_PX for side in area.mask.shape)
    image, mask = area.image[:rows, :columns], area.mask[:rows, :columns]
    cells = torch.zeros(rows // CELL_PX, columns // CELL_PX, dimensions)
    for outer, inner in iterate_blocks(mask):
        outer_cells, inner_cells = (
            tuple(np.s_[side.start // CELL_PX : side.stop // CELL_PX] for side in slices) for slices in (outer, inner)
        )
        cells[outer_cells][inner_cells] = torch.as_tensor(embed(image[outer][None], mask[outer][None]))[0][inner_cells]
    return cells
