"""Batched changes of season, illumination and sensor, on the training device."""
