"""The matchers' names, in a module that the command line can import without NumPy."""

DEFAULT_MATCHER = "loftr-aerial"
ADAPTERS = {
    "loftr": "geoloc.matching.loftr:LoftrMatcher",
    "superglue": "geoloc.matching.superglue:SuperGlueMatcher",
    "lightglue": "geoloc.matching.lightglue:LightGlueMatcher",
    "xfeat": "geoloc.matching.xfeat:XFeatMatcher",
    "sift": "geoloc.matching.sift:SiftMatcher",
}
"""Each class takes `(weights: Path | None, device: str)`, and is imported only when chosen."""
MATCHERS = [DEFAULT_MATCHER, *ADAPTERS]
