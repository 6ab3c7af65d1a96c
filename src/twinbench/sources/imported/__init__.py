"""Bases that the user brings: a root file system in a tar, or an OCI image."""
