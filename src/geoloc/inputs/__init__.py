"""Readers for maps, photos, telemetry and video."""
