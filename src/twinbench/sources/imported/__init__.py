"""Bases that the user brings: a root file system in a tar, or an OCI image.

The address of a base goes in. Its pinned layers come out, and later the tree that they make.

Read `resolver.py` first. `origins.py` gets a base from a file, a URL or a registry, and
`contents.py` unpacks it. `guest_needs.py` adds what a suite needs in order to run.
"""
