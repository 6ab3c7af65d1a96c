"""Build one bit-identical environment, measure it on each side, and say what is real."""

__version__ = "0.1.0"
