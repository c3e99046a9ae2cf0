"""Geodesy, cameras, rectification and pose estimation. This package does not depend on torch."""
