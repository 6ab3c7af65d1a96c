"""Measurements of twinbench itself."""
