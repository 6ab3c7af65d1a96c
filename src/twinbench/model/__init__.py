"""Plain data, and the files that hold it: manifests, locks, suites, sides and results."""

FORMAT = 1
UPGRADE = "It was written by a newer twinbench: upgrade twinbench to open it."
