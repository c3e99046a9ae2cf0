"""Simulated searches, for mining hard negatives and for fitting the acceptance model."""
