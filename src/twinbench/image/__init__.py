"""The image's file tree, and the tar that is written from it: the same bytes on every host.

Archives' entries go in, and one tar in the cache comes out. `building/compose.py` drives the steps.

Read `tree.py` first, and then `cache.py`. `rules/` does what the packages' install scripts would
do, and `scripts/` reads those scripts for it.
"""
