"""Listing a folder of the user's: what is taken from it, and what is left out."""
