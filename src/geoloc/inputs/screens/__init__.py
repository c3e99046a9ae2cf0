"""Detection of the camera image in a screenshot, or in a photo or video of a screen."""
