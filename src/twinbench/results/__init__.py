"""From stored samples to verdicts. Nothing here boots a guest or words a report.

In go the folders of runs, or files of samples that other tools wrote. Out come `Results`, which
hold the rounds of each side, and a `Judgement` for each row. Read `run.py` first, and then follow
the data:

- `choosing.py` picks the runs to compare, by the rule in `comparable.py`. `importing.py` reads the
  files of other tools instead.
- `pooling.py` joins the rounds of those runs into sides. `hosts.py` keeps several hosts apart.
- `ratios.py` estimates each row's ratio, and `judging.py` gives the verdict. `withholding.py` has
  the reasons to give none.
- `causes.py` and `differences.py` find what else changed. No verdict depends on them.
"""
