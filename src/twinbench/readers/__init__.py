"""Readers for the results of other benchmark tools, and for samples in a spreadsheet.

The text of a file goes in, and a list of `FileSample` comes out. Read `samples.py` first: it
defines that type. `results/importing.py` chooses the reader for a file, and turns the samples into
rows.

To add a tool that writes JSON, follow the steps at the top of `json_files.py`.
"""
