"""Image matchers, and homography estimation between a view and the map."""
