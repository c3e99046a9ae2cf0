"""Geotagged and georeferenced copies of located photos."""
