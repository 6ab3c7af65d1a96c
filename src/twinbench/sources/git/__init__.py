"""Reading a repository with the user's own git, for `sources/commits.py`."""
