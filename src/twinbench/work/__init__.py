"""The user's own folders and git commits, as inputs to a run or to an image.

A folder, a commit or a working tree goes in. Out comes a `Work`: a tar in the store, in which the
benchmarks run. The files that a manifest names go into the lock instead. The user's files are only
ever read.

Read `folder.py` first: it decides which files of a folder are used. `copies.py` packs a folder,
`commits.py` packs a commit, and `image_files.py` handles a manifest's files. `build_cache.py` keeps
what was built from a copy, and `toolchains.py` reads which compiler it needs. `dependencies/`
fetches the libraries that it needs.
"""
