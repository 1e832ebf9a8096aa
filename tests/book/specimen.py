"""A page of the built book with two charts of our own, so that no chapter must keep one."""

import plotly.graph_objects as go

from ffn_teach.display import axis, chart, panel
from ffn_teach.display.definition import Definition
from ffn_teach.display.static import static_html
from tests.book.helpers import HTML

POWERS = {"line": 1, "square": 2, "cube": 3, "root": 0.5}
FAR = '<div style="height: 3000px"></div>'
SCRIPTS = """<script async id="ffn-plotly" src="../_static/plotly-subset.js"></script>
<script defer src="../_static/explore.js"></script>"""


def contest(variant="square", against="line"):
    """Choose two."""
    curves = [
        go.Scatter(y=[n ** POWERS[name] for n in range(4)], name=name)
        for name in [against, variant]
    ]
    title = (
        f"The {variant} and the {against} meet at 0 and at 1, and nowhere else. " * 4
    )
    return chart(panel(*curves, x=axis("n"), y=axis("power")), title=title)


def alone(variant="cube"):
    """Choose one."""
    return contest(variant)


def write(folder):
    """The folder lies beside the site, so that the tests' server reaches it too."""
    figures = [
        static_html(Definition(contest, {"variant": POWERS, "against": POWERS})),
        static_html(Definition(alone, {"variant": POWERS})),
    ]
    page = (HTML / "book" / "summary.html").read_text("utf-8")
    page = page.replace("</article>", FAR + FAR.join(figures) + SCRIPTS + "</article>")
    page = page.replace('"../_static/', f'"../{HTML.name}/_static/')
    (folder / "charts.html").write_text(page, "utf-8")
    return HTML / ".." / folder.name / "charts.html"
