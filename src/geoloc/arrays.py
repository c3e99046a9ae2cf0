"""Type aliases for the arrays that cross module boundaries."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Image = NDArray[Any]
"""(rows, columns, 3) RGB, uint8."""
Mask = NDArray[Any]
"""(rows, columns) bool, true where there is data."""
Points = NDArray[Any]
"""(n, 2) float: x and y in pixels, or east and north in metres."""
Matrix = NDArray[Any]
"""(3, 3) float."""
