"""OpenDroneMap's conventions, and ground control points."""
