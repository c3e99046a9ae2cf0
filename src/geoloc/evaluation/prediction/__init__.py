"""Running the methods under test on the frames of a scene. No method sees a true position."""
