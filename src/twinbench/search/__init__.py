"""`bisect` and `explain`: finding the cause of a change by measuring further sides.

In go ordered sides such as commits or releases (`bisect`), or runs of two sides that differ
(`explain`). Out come a stored run, and for each row the side or the setting that changed it.

Read `steps.py` first: both searches measure through it. `bisect.py` and `explain.py` decide which
sides to measure next, and `history.py` does so for `bisect --all`. `explain_report.py` presents
what `explain` found. For `bisect`, `bisect_report.py` fills the data of `bisect_data.py`, and
`bisect_parts.py` and `timelines.py` present that. `shared_parts.py` serves both reports.
"""
