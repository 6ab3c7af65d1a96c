"""Everything that knows what older releases stored, so that no other code has to.

In go manifests, locks, runs and bundles of any release. Out comes data in today's form, or the
settings with which a new run still compares with an old baseline. Read `migration.py` first: every
stored JSON file passes through it.

Each module serves one layer of the package, and imports only what that layer may.
"""
