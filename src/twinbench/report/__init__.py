"""Ways to show a comparison. Labels are users' text, and stay text in each of them."""

from twinbench.report.comparison import Comparison

FORMATS = ("text", "markdown", "html", "json", "csv", "benchstat")


def format_for(output: object) -> str:
    by_suffix = {"md": "markdown", "html": "html", "htm": "html", "json": "json", "csv": "csv"}
    return by_suffix.get(str(output).rpartition(".")[2].lower(), "text")


def render(comparison: Comparison, form: str, encoding: str = "utf-8") -> str:
    """`encoding` is where text will go; the other formats are ASCII or always UTF-8."""
    from twinbench.report import exports, html, markdown, text

    if form == "text":
        return text.render(comparison, encoding)
    renderers = {
        "markdown": markdown.render,
        "html": html.render,
        "json": exports.comparison_json,
        "csv": exports.as_csv,
        "benchstat": exports.as_benchstat,
    }
    return renderers[form](comparison)
