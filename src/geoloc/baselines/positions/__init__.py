"""Position as classification: each step of a sliding window is a class of its own."""
