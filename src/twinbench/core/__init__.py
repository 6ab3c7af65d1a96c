"""General helpers that know nothing about environments or benchmarks.

They deal with files, processes, threads and archives, and import nothing else from twinbench. Read
`errors.py` and `reporter.py` first, since all other code reports through them. Then read `home.py`
and `files.py`, which make sure that a killed command leaves nothing half done.
"""
