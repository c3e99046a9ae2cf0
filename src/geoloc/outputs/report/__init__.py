"""Self-contained HTML reports that work offline, and the demo's figure."""
