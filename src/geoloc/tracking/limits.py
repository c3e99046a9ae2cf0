"""The tracker's defaults, in a module that `geoloc --help` can import without the tracker."""

MAX_RADIUS_M = 40.0
"""The largest radius, relative to the map, of a propagated fix. At worst, 1 in 300 is then over 60 m off."""
FIX_INTERVAL_S = 1.0
"""The time between searches of the map. In one second, odometry drifts far less than a map fix's error."""
