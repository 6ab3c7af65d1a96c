"""Reports. Labels are users' text, and stay text in every format.

Results become a value (`comparison`, `explanation`, `bisection`), which JSON shows as it is. For
people, the value becomes a sequence of `parts`, and `formats` renders those.
"""

PAGE_FORMATS = ("text", "markdown", "html", "json")  # every report has these
FORMATS = (*PAGE_FORMATS, "csv", "benchstat")


def format_for(output: object) -> str:
    by_suffix = {"md": "markdown", "html": "html", "htm": "html", "json": "json", "csv": "csv"}
    return by_suffix.get(str(output).rpartition(".")[2].lower(), "text")
