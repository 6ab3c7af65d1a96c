"""What composer 2 does in place of running the packages' install scripts.

A tree with the packages' files goes in, and gets the accounts, links and caches that a real
installation would make. Read `setup.py` first: it handles each package. `finishing.py` then handles
the image as a whole.

These rules decide an image's bytes, so they must never change. A better rule needs composer 3.
"""
