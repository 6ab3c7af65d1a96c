"""The statistics behind every verdict, as pure functions that read no file and boot no guest.

Lists of measured values go in. Estimates of ratios, with confidence intervals and p-values, and the
verdicts drawn from them come out. twinbench.results chooses the method that suits a row.

Read estimates.py first, and then verdict.py. The other files each serve one kind of experiment:
controls.py before and after an upgrade, combining.py several hosts, bisection.py a search.

Only the standard library is used. scipy and statsmodels are too large to ask every user to install,
so they only check these functions in the tests.
"""
