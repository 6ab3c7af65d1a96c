"""The official Go toolchain, and Go modules fetched by the GOPROXY protocol.

A Go version and the entries of go.sum go in. Pinned inputs come out, and later the entries of
/usr/local/go and of a module cache, so that the guest can build offline.

Read `toolchain.py` first. `gomod.py` finds which modules a build needs, and `modules.py` gets them.
"""
