"""The published inputs of an image: distros' packages, imported bases, and Go.

Each source does two things. For a new lock, it turns a manifest's requests into pinned inputs. For
the composer, it turns each stored input into entries of the image's tree.

Read `distro.py` first: it is the interface that `alpine/` and `debian/` implement. `fetcher.py`
downloads the inputs that a lock names.
"""
