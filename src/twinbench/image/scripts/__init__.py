"""Finding the calls that a package's shell script would make, without running anything.

The text of a script goes in, and each call of a program is reported to a `Listener`. Read
`reader.py` first; `parser.py` gives it the syntax tree.

This is part of composer 2: what it finds in a given script must never change.
"""
