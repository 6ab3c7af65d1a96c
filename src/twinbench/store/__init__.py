"""Inputs by hash, and the ways that they arrive: mirrors and bundles."""
