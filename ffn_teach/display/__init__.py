"""Explorers, drawings, the plot style, and what else a chapter shows.

It knows nothing of FFNs, and needs the ``notebooks`` extra.
"""

from ffn_teach._extras import need

for _module in ["IPython", "ipywidgets", "plotly"]:
    need(_module, "notebooks")

from IPython import get_ipython  # noqa: E402

from ffn_teach.display import folded  # noqa: E402
from ffn_teach.display.blocks import (  # noqa: E402
    show_drawing,
    show_image,
    show_source,
    show_table,
)
from ffn_teach.display.claims import claim, claim_number  # noqa: E402
from ffn_teach.display.drawing import Drawing, Formula, number  # noqa: E402
from ffn_teach.display.explorer import explore  # noqa: E402
from ffn_teach.display.questions import Question, ask  # noqa: E402
from ffn_teach.display.style import as_text, axis, chart, panel  # noqa: E402

folded.watch(get_ipython())

__all__ = [
    "Drawing",
    "Formula",
    "Question",
    "as_text",
    "ask",
    "axis",
    "chart",
    "claim",
    "claim_number",
    "explore",
    "number",
    "panel",
    "show_drawing",
    "show_image",
    "show_source",
    "show_table",
]
