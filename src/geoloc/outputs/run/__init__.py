"""The outputs of one run of `locate` or `track`: the options, and the writers that they select."""
