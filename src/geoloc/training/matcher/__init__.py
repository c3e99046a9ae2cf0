"""Training of the two stages of the `loftr-aerial` matcher."""
