"""Fitting of the acceptance model to recorded searches."""
