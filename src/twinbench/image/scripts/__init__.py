"""Finding the calls that a package's shell script would make, without running anything.

This is part of composer 2: what it finds in a given script must never change.
"""
