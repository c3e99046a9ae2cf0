"""Errors, summary statistics and risk maps, computed from stored predictions and true positions."""
