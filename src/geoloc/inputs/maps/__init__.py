"""Maps and terrain models, read through GDAL."""
