"""Decoding of photos and their EXIF and XMP tags."""
