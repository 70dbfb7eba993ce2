"""The report to browse: plain pages with no script, which need no server and no network."""
