"""Result files with one record for each frame: CSV, JSON Lines, GeoJSON, KML, GPX and `geo.txt`."""
