"""One offline page. `plots.py` works out where things go, and `page.html.j2` draws them."""

from pathlib import Path

import jinja2

from twinbench.report import host_wording, plots, wording
from twinbench.report.comparison import Comparison, Row


def render(comparison: Comparison) -> str:
    rows: dict[str, list[tuple[str, Row]]] = {}  # each plot's lines, with their labels
    for row in comparison.comparisons:
        rows.setdefault(f"{row.side} against {row.baseline}", []).append((row.benchmark, row))
    for forest in host_wording.forests(comparison):
        rows[forest.title] = [*forest.lines, (host_wording.ALL_HOSTS, forest.combined)]
    scale = plots.scale(comparison)
    return fill(
        "page.html.j2",
        comparison=comparison,
        wording=wording,
        band=1 + comparison.threshold / 100,
        scale=scale,
        forests=rows,
        disagreements=list(host_wording.disagreements(comparison)),
        host_values=[] if rows else list(host_wording.tables(comparison)),
        cards=plots.cards(comparison, scale),
    )


def fill(template: str, **values: object) -> str:
    """A template of this folder as a page, in ASCII."""
    engine = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = engine.get_template(template).render(**values)
    return page.encode("ascii", "xmlcharrefreplace").decode() + "\n"
