"""Reports. Labels are users' text, and stay text in every format.

Results become a value (`comparison`, `explanation`, `bisection`), which JSON shows as it is. For
people, the value becomes a sequence of `parts`, and `formats` renders those.
"""

PAGE_FORMATS = ("text", "markdown", "html", "json")  # every report has these
FORMATS = (*PAGE_FORMATS, "csv", "benchstat", "folded")


def format_for(output: object) -> str:
    by_suffix = {"md": "markdown", "htm": "html"} | {
        n: n for n in ("html", "json", "csv", "folded")
    }
    return by_suffix.get(str(output).rpartition(".")[2].lower(), "text")
