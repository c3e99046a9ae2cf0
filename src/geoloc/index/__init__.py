"""The index: its file format, and the code that builds and reads it."""
