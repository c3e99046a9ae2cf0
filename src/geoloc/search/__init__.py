"""The search for one frame in an index: propose candidates, verify them, decide, and solve for the camera."""
