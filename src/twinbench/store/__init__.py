"""Gets input files from mirrors and bundles, and keeps them by their hash.

An entry of a lock goes in, and the path of a checked file comes out. Read `workspace.py` first:
nearly every command holds a `Workspace`. `store.py` is the folder of files, `mirrors.py` knows
where to get them, `http.py` does one download, and `bundle.py` is the file format that carries them
without a network.
"""
