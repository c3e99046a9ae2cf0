"""Procedurally generated landscapes, and simulated camera frames."""
