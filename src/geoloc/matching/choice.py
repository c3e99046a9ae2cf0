"""Opens the matchers that a search needs for the user's choice of matcher."""

from pathlib import Path

from geoloc.matching.loftr_aerial import LoftrAerialMatcher
from geoloc.matching.loftr_format_1 import LoftrFormat1Matcher
from geoloc.matching.matcher import Matcher, open_matcher
from geoloc.matching.names import DEFAULT_MATCHER
from geoloc.runtime.weights import read_weights


def open_matchers(name: str, weights: Path | None, device: str) -> tuple[LoftrAerialMatcher, Matcher | None]:
    """Return the matcher that verifies candidates, and the one for the final matches if that is a different one."""
    if name != DEFAULT_MATCHER:
        return LoftrAerialMatcher(None, device), open_matcher(name, weights, device)
    if weights and read_weights(weights, "matcher").header["format_version"] == 1:  # It has no match classifier.
        return LoftrAerialMatcher(None, device), LoftrFormat1Matcher(weights, device)
    return LoftrAerialMatcher(weights, device), None
