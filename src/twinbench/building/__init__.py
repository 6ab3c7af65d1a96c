"""From an environment to its lock and its image, and the bundles that share them.

A manifest or a lock goes in. Out come a lock file, an image in the cache and, on request, a bundle
or an SBOM.

Read `build.py` first: it is the path of `build-env`. It uses `environment.py` to find the manifest,
`lock.py` to pin the inputs, and `compose.py` to make the image.
"""
