"""The outputs of a run. The subpackages write them, and the modules here hold what those share."""
