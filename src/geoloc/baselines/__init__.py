"""Published methods for comparison with the default pipeline. The locator imports none of them."""
