"""`bisect` and `explain`: finding the cause of a change by measuring further sides.

In go ordered sides such as commits or releases (`bisect`), or runs of two sides that differ
(`explain`). Out come a stored run, and for each row the side or the setting that changed it.

Read `steps.py` first: both searches measure through it. `bisect.py` and `explain.py` decide which
sides to measure next, and `history.py` does so for `bisect --all`. `bisect_report.py` and
`explain_report.py` present what they found.
"""
