"""Plain data, and the files that hold it: manifests, locks, suites, sides and results.

Text that a user typed goes in, as YAML or as a flag's value, and so does JSON that twinbench saved.
Checked values come out, or an error that says what to correct. Nothing here starts a guest or uses
the network. The fields of a `msgspec.Struct` are keys in stored files, so they cannot be renamed.

Read suite.py and sides.py first for measuring, or manifest.py and lock.py for building an image.
"""

# The version of the file formats. A file with a higher one is refused, with UPGRADE as the hint.
FORMAT = 1
UPGRADE = "It was written by a newer twinbench: upgrade twinbench to open it."
