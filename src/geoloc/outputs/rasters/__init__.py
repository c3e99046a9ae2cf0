"""Orthorectification of located photos, mosaics and GeoTIFF writing."""
