"""Turns results into reports: text, Markdown and HTML for people, and exports for programs.

Pooled results from twinbench.results go in, and a string comes out, in three steps. from_results.py
builds a `ComparisonReport` (comparison.py), which is plain data and is also the JSON.
comparison_parts.py puts that into words, as a sequence of headings, sentences, tables and plots
(parts.py). formats.py renders those parts. exports.py writes the formats for programs straight from
the data. wording.py and quantities.py have the words and numbers that all reports share.

Read comparison.py first. The reports of `bisect` and `explain` are in twinbench.search, and use the
same parts. Names of sides and rows are a user's text, so every format must escape them.
"""

# The formats that every kind of report has. Only a comparison has the others in FORMATS.
PAGE_FORMATS = ("text", "markdown", "html", "json")
FORMATS = (*PAGE_FORMATS, "csv", "benchstat", "folded")


def format_for(output: object) -> str:
    """Returns the format that an output file's suffix stands for, or else "text"."""
    by_suffix = {"md": "markdown", "htm": "html"} | {
        n: n for n in ("html", "json", "csv", "folded")
    }
    return by_suffix.get(str(output).rpartition(".")[2].lower(), "text")
