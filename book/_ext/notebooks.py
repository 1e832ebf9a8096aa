"""Bring the notebooks to their stored form.

That is no outputs, the current set-up cell, the tagged cells folded, and one sentence on
each line of the file. Run by ``make notebooks``. A test fails while any notebook differs
from that form.
"""

import json
import re
from pathlib import Path

import nbformat

from ffn_teach._files import replacing

ROOT = Path(__file__).parents[2]
SETUP = Path(__file__).with_name("setup_cell.py")
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
# A cell with one of these tags opens folded, under this label.
FOLDED = {
    "setup": "set-up",
    "figure": "figure code",
    "claims": "checks of the text",
    "question": "question",
}
TITLE = re.compile(r"\A# @title .*\n?")
SENTENCE = re.compile(r"(?<=...[.?!] )(?=[^a-z\s])")  # where the next one begins


def notebook_paths() -> list[Path]:
    return sorted([*ROOT.glob("book/*.ipynb"), *ROOT.glob("assignment/*.ipynb")])


def setup_source(extras: list[str]) -> str:
    source = SETUP.read_text(encoding="utf-8").rstrip()
    return source.replace('"plotly"]', json.dumps(["plotly", *extras])[1:])


def prompts(label: str) -> dict[str, str]:
    return {"code_prompt_show": f"Show {label}", "code_prompt_hide": f"Hide {label}"}


def fold(cell: nbformat.NotebookNode, label: str) -> None:
    """The book, JupyterLab and Colab each have a mark of their own."""
    cell.metadata["tags"] = list(dict.fromkeys([*cell.metadata["tags"], "hide-input"]))
    cell.metadata["mystnb"] = prompts(label)
    cell.metadata["jupyter"] = {"source_hidden": True}
    cell.metadata["cellView"] = "form"
    # Colab shows the title in place of the code, and JupyterLab shows the first line.
    if not TITLE.match(cell.source):
        cell.source = f"# @title {label.capitalize()}\n{cell.source}"


def stored_form(text: str) -> str:
    notebook = nbformat.reads(text, as_version=4)
    extras = notebook.metadata.get("extras", [])
    notebook.metadata = {"kernelspec": KERNEL, "language_info": {"name": "python"}}
    if extras:
        notebook.metadata["extras"] = extras
    for cell in notebook.cells:
        tags = cell.metadata.get("tags", [])
        cell.metadata = {"tags": tags} if tags else {}
        if cell.cell_type != "code":
            continue
        cell.outputs, cell.execution_count = [], None
        if "setup" in tags:
            cell.source = setup_source(extras)
        elif "hide-input" in tags:
            cell.source = TITLE.sub("", cell.source)  # its tag may have changed
        labels = [label for tag, label in FOLDED.items() if tag in tags]
        if labels or "hide-input" in tags:
            fold(cell, labels[0] if labels else "code")
        elif "hide-output" in tags:  # which is for show_source
            cell.metadata["mystnb"] = prompts("the package's source")
    stored = json.loads(nbformat.writes(notebook))
    for cell in stored["cells"]:
        if cell["cell_type"] == "markdown":
            # A reader joins these pieces again. A diff shows the one that changed.
            cell["source"] = [
                s for line in cell["source"] for s in SENTENCE.split(line)
            ]
    return json.dumps(stored, indent=1, ensure_ascii=False) + "\n"


def main() -> None:
    for path in notebook_paths():
        text = path.read_text(encoding="utf-8")
        stored = stored_form(text)
        if stored != text:
            with replacing(path) as draft:
                draft.write_text(stored, encoding="utf-8", newline="\n")
            print(f"Rewrote {path.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
