"""What composer 2 does in place of the packages' install scripts.

These rules decide an image's bytes, so they must never change. A better rule needs composer 3.
"""
