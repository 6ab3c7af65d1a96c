"""The Python functions that `import twinbench` offers, and that the commands call.

Keywords go in, and are checked in `options.py`. One of the results in `outcomes.py` comes out, or a
TwinbenchError is raised. Nothing here prints or exits. Read `bench` in `measuring.py` first.
"""
