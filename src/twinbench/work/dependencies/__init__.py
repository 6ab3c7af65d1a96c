"""The Go modules, crates and wheels that a copy of work needs, fetched for use in the guest.

A `Work` and the lock of an image go in. Out comes the same `Work` with its `dependencies`: a list
of what was fetched, and one tar in the store that the guest unpacks beside the work.

Nothing of the project or of a dependency may run on the host. So the user's `cargo`, `pip` and `uv`
never start in the project's folder, and never see its configuration files or its source code.

Read `supplier.py` first. It asks `go.py`, `rust.py` and `python.py` in turn, and `project.py` has
what they share. `requirements.py` reads a Python project's files, and `wheels.py` downloads wheels.
"""
