"""Live video and telemetry. This is the only package that opens a stream."""
