"""The limits on a map's resolution and size."""

MAX_RESOLUTION_M = 10
"""The resolution of Sentinel-2. In coarser imagery a drone's frame covers only a few pixels."""
RESOLUTION_TOLERANCE = 1.02
"""A nominal 10 m pixel is slightly larger on the ground in most projections."""
MIN_SIDE_PX, MIN_SIDE_M = 64, 50
"""The smallest map that can contain one frame."""
MAX_SIDE_M = 200_000
"""Within this size, distances on one local plane are accurate to 0.013 %."""
