"""Readers of flight logs and telemetry subtitles."""
