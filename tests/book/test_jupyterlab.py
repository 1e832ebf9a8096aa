"""A notebook in a real JupyterLab: as it opens, with a kernel, and saved."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from importlib import resources

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell
from notebooks import stored_form
from playwright.sync_api import expect

from tests.helpers import ROOT, server_info, stop

CELL = """
from ffn_teach.display import axis, chart, explore, panel
from ffn_teach.figures import bars

def tower(height=2, token="<b>"):
    "Raise it."
    made = panel(bars([0], [height], None, "red"), x=axis("", labels=[token]), y=axis("y"))
    return chart(made, title=f"{token} is {height} high")

explore(tower, height=[1, 2, 3], token=["<b>", "$x$"])
"""
DRAWING = """
from ffn_teach.display import Drawing

def doubled(step=2):
    "Double it."
    drawing = Drawing(40, f"Twice {step}.")
    drawing.cell(180, 20, 2 * step)
    return drawing

explore(doubled, step=[1, 2, 3])
"""
QUESTION = r"""
from ffn_teach.display import Question, ask, show_drawing

ask("square", Question(r"What is $3^2$?", answer=9, why="Three threes."), hold=1)
explore(lambda n: Drawing(20, "Held back."), n=[1, 2])
show_drawing(Drawing(20, "A still.", alt="Nothing at all."))
{}["a setting"]
"""
TRAINING = """
from ffn_teach import lab

task = lab.TextTask()
lab.train(task.model(d_model=8), task, lab.TrainSettings(steps=2))
print("trained", 6 * 7)
"""
AS_ON_COLAB = (
    "import sys, types; sys.modules['google.colab'] = types.ModuleType('colab')"
)
FAR_BELOW = "Text.\n\n" * 80 + "## One token, by `hand`: does it help?\n\nText."
SECTION = "One-token,-by-hand:-does-it-help?"
LINKS = (
    f"[here](#{SECTION}) [chapter](other.ipynb#{SECTION}) [page](other.md#{SECTION}) "
    '<a href="other.md#text=the+cla&amp;unit=73">playground</a>'
)
PATIENCE = 90_000


@contextmanager
def serving(folder, cells, python, app):
    """A Jupyter server of our own on loopback, and the address of a notebook in it."""
    text = stored_form(nbformat.writes(nbformat.v4.new_notebook(cells=cells)))
    (folder / "live.ipynb").write_text(text, encoding="utf-8")
    private = ["CONFIG_DIR", "DATA_DIR", "RUNTIME_DIR"]
    environment = dict(os.environ)
    environment |= {f"JUPYTER_{name}": str(folder / name) for name in private}
    with socket.create_server(("127.0.0.1", 0)) as probe:  # Notebook 6 takes no port 0
        port = probe.getsockname()[1]
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}"]
    options += ["--LabApp.news_url=", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    del environment["PYTEST_VERSION"]  # so that the kernel treats us as a reader
    command = [python, "-m", app, *options]
    with subprocess.Popen(command, cwd=folder, env=environment) as server:
        try:
            info = server_info(folder / "RUNTIME_DIR")
            path = "lab/tree" if app == "jupyterlab" else "notebooks"
            yield f"{info['url']}{path}/live.ipynb?token={info['token']}"
        finally:
            stop(server)


def operate(page, frame):
    """Run the cell, move both controls, and see the figure follow."""
    tick = frame.locator(".js-plotly-plot .xtick text")
    page.keyboard.press("Shift+Enter")
    live = page.locator(".ffn-live")
    expect(live.get_by_text("<b> is 2 high")).to_be_visible(timeout=PATIENCE)
    expect(tick).to_have_text("<b>", timeout=PATIENCE)
    page.locator(".noUi-handle, .ui-slider-handle").press("ArrowRight")
    expect(live.get_by_text("<b> is 3 high")).to_be_visible(timeout=PATIENCE)
    page.locator(".widget-dropdown select").select_option(index=1)
    expect(tick).to_have_text("$x$", timeout=PATIENCE)
    expect(live.get_by_text("$x$ is 3 high")).to_be_visible()
    assert frame.locator(".js-plotly-plot").evaluate("plot => plot.data[0].y") == [3]


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE)
        yield context.new_page()


def test_in_jupyterlab(page, tmp_path):
    cells = [
        new_code_cell(CELL, metadata={"tags": ["figure"]}),
        new_code_cell(DRAWING),
        new_code_cell(QUESTION, metadata={"tags": ["question"]}),
        new_code_cell(TRAINING),
        new_markdown_cell("<details><summary>Answer</summary>\n\nSeven.\n\n</details>"),
        *map(new_markdown_cell, [LINKS, FAR_BELOW]),
    ]
    other = nbformat.v4.new_notebook(cells=[new_markdown_cell(FAR_BELOW)])
    (tmp_path / "other.ipynb").write_text(stored_form(nbformat.writes(other)))
    (tmp_path / "other.md").write_text(FAR_BELOW)
    page.set_viewport_size({"width": 1100, "height": 1400})
    notebook = page.locator(".jp-Notebook")
    # Plotly also draws each figure outside the notebook, to take a still of it.
    plots = notebook.locator(".js-plotly-plot:visible")
    drawn = notebook.locator(".ffn-drawing:visible text")
    with serving(tmp_path, cells, sys.executable, "jupyterlab") as url:
        page.goto(url)
        page.get_by_text("| Idle").wait_for()
        expect(notebook.get_by_text("# @title Figure code")).to_be_visible()
        expect(notebook.locator("summary")).to_be_visible()
        for folded in ["Raise it", "Seven"]:
            assert folded not in notebook.inner_text()

        notebook.locator(".jp-InputPlaceholder .jp-InputPrompt").first.click()
        operate(page, notebook.locator(".ffn-live"))
        expect(plots).to_have_count(1)

        notebook.locator(".cm-content", has_text="doubled").click()
        page.keyboard.press("Shift+Enter")
        expect(drawn).to_have_text(["4"], timeout=PATIENCE)
        notebook.get_by_role("button", name="Next").click()
        expect(drawn).to_have_text(["6"], timeout=PATIENCE)
        notebook.get_by_role("button", name="Present").last.click()
        expect(page.locator(".ffn-live:fullscreen .ffn-drawing")).to_be_in_viewport(
            ratio=1
        )
        page.evaluate("document.exitFullscreen()")
        expect(notebook.locator(".ffn-saved:visible")).to_have_count(0)

        # The question's cell ends in an error, and the cell after it runs all the same.
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.get_by_text("Run Selected Cell and All Below").click()
        expect(notebook.get_by_text("Note: with your changes")).to_be_visible()
        expect(notebook.locator(".ffn-question mjx-container")).to_be_visible()
        for folded in ["Three threes", "Held back"]:
            assert folded not in notebook.inner_text()
        notebook.get_by_text("and then open this").click()
        expect(notebook.get_by_text("Held back")).to_be_visible()
        expect(notebook.get_by_text("trained 42")).to_be_visible(timeout=PATIENCE)
        expect(notebook.locator("[data-mime-type$=stderr]")).to_have_count(0)
        with page.expect_response(
            lambda response: (
                response.request.method == "PUT" and "live.ipynb" in response.url
            )
        ):
            page.keyboard.press("ControlOrMeta+s")

        # A copy has no kernel that knows its widgets.
        shutil.copy(tmp_path / "live.ipynb", tmp_path / "saved.ipynb")
        page.goto(url.replace("lab/tree/live", "lab/workspaces/new/tree/saved"))
        words = notebook.get_by_text("height = 2, token = <b>. <b> is 2 high")
        expect(words).to_be_visible(timeout=PATIENCE)
        expect(plots.locator(".xtick text")).to_have_text("<b>", timeout=PATIENCE)
        expect(notebook.get_by_role("img", name="Twice 2.")).to_be_visible()
        assert "widget" not in notebook.inner_text()

        page.get_by_role("link", name="playground").click()
        expect(page.locator(".lm-TabBar-tab.jp-mod-current")).to_contain_text(
            "other.md"
        )
        for link, tab in dict(
            chapter="other.ipynb", page="other.md", here="saved"
        ).items():
            page.get_by_role("tab", name="saved.ipynb").click()
            page.get_by_role("link", name=link, exact=True).click()
            expect(page.locator(".lm-TabBar-tab.jp-mod-current")).to_contain_text(tab)
            expect(page.locator("h2:visible", has_text="One token")).to_be_in_viewport()

        # A classmate's copy is not trusted, so its scripts, styles and SVG are dropped.
        theirs = nbformat.read(tmp_path / "saved.ipynb", 4)
        theirs.cells = theirs.cells[1:3]
        nbformat.write(theirs, tmp_path / "theirs.ipynb")
        page.goto(url.replace("lab/tree/live", "lab/workspaces/third/tree/theirs"))
        for alt in ["Twice 2.", "Nothing at all."]:
            expect(notebook.get_by_role("img", name=alt)).to_be_visible()
        expect(notebook.get_by_text("What is")).to_be_visible()
        assert "Three threes" not in notebook.inner_text()


@pytest.mark.colab
def test_the_colab_path_with_colabs_versions(page, tmp_path):
    script = resources.files("plotly") / "package_data" / "plotly.min.js"
    (colabs,) = ROOT.glob(".venv-colab/lib/*/site-packages/plotly/package_data")
    page.route(  # the CDN's file is the one in the package, so serve that
        "https://cdn.plot.ly/**",
        lambda route: route.fulfill(path=colabs / script.name),
    )
    python = str(ROOT / ".venv-colab" / "bin" / "python")
    with serving(
        tmp_path, [new_code_cell(AS_ON_COLAB + CELL)], python, "notebook"
    ) as url:
        page.goto(url)
        page.locator(".kernel_idle_icon").wait_for()
        page.locator(".CodeMirror").first.click()
        operate(page, page.frame_locator("iframe[title=Figure]"))
