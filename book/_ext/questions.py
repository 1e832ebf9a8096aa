"""The pages' side of ``ffn_teach.display.ask``."""

from sphinx.application import Sphinx
from sphinx.config import Config


def configure(app: Sphinx, config: Config) -> None:
    config.nb_render_markdown_format = "myst"  # so a question may hold maths and links


def setup(app: Sphinx) -> None:
    app.connect("config-inited", configure)
    app.add_css_file("questions.css", priority=900)
    for script in ["answers.js", "progress.js", "questions.js"]:
        app.add_js_file(script, loading_method="defer")
