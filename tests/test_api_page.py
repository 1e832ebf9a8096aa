"""The API page: every public name is on it, with an example, and the examples run."""

import ast
import doctest
import importlib
import inspect
import json
import os
import pkgutil
import re
import tomllib

import pytest
from jupyter_client import run_kernel

import ffn_teach
from tests.helpers import GPT2, ROOT

PAGE = ROOT / "book" / "reference" / "api.md"
TEXT = PAGE.read_text(encoding="utf-8")
EXAMPLES = {
    f"{part.splitlines()[0]} {n}": example
    for part in re.split(r"^#+ ", TEXT, flags=re.M)
    for n, example in enumerate(re.findall(r"(?ms)^```pycon\n(.*?)^```", part), 1)
}
ENTRIES = re.findall(r"(?m)^\.\. (?:auto(?!module)\w+|py:data):: ([\w.]+)", TEXT)
PARTS = [each.name for each in pkgutil.iter_modules(ffn_teach.__path__)]
MODULES = ["ffn_teach", *(f"ffn_teach.{part}" for part in PARTS if part[0] != "_")]
MODULES.remove("ffn_teach.figures")  # of which the page holds what chapters show

os.environ.setdefault("KERAS_BACKEND", "torch")


def used_in(example):
    """The path of each name that an example imports and then uses."""
    source = "".join(e.source for e in doctest.DocTestParser().get_examples(example))
    nodes = list(ast.walk(ast.parse(source)))
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    return {
        f"{node.module}.{alias.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.name in used
    }


def lacking(module, paths):
    """The module's public names that none of the paths leads to."""
    return [
        name
        for name in getattr(module, "__all__", [])
        if not any(
            pkgutil.resolve_name(path) is getattr(module, name)
            for path in paths
            if path.endswith(f".{name}")
        )
    ]


@pytest.mark.parametrize(
    "name",
    [pytest.param(m, marks=[pytest.mark.slow] * ("keras" in m)) for m in MODULES],
)
def test_every_public_name_has_an_entry_and_an_example(name):
    module = importlib.import_module(name)
    shown = set().union(*map(used_in, EXAMPLES.values()))
    assert not lacking(module, ENTRIES), f"give each an entry in {PAGE.name}"
    assert not lacking(module, shown), (
        f"import and use each in an example in {PAGE.name}"
    )


def shown_in(notebook):
    """The path of each name of ours that an unfolded cell uses."""
    cells = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
    folded = {"hide-input", "remove-input", "remove-cell"}
    paths, shown = {}, set()
    for cell in (cell for cell in cells if cell["cell_type"] == "code"):
        nodes = list(ast.walk(ast.parse("".join(cell["source"]))))
        for node in nodes:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("ffn_teach"):
                paths |= {
                    a.asname or a.name: f"{node.module}.{a.name}" for a in node.names
                }
        if folded & set(cell["metadata"].get("tags", [])):
            continue
        for node in nodes:
            match node:
                case ast.Name(name) | ast.alias(name) if name in paths:
                    shown.add(paths[name])
                case ast.Attribute(ast.Name(name), part) if name in paths:
                    if inspect.ismodule(pkgutil.resolve_name(paths[name])):
                        shown.add(f"{paths[name]}.{part}")
    return shown


@pytest.mark.slow
def test_every_name_that_a_chapter_shows_has_an_entry():
    shown = set().union(*map(shown_in, (ROOT / "book").glob("*.ipynb")))
    assert {"ffn_teach.MoELayer", "ffn_teach.figures.example.layer"} <= shown
    listed = list(map(pkgutil.resolve_name, ENTRIES))
    found = {path: pkgutil.resolve_name(path) for path in sorted(shown)}
    assert [
        path
        for path, thing in found.items()
        if not inspect.ismodule(thing) and not any(thing is each for each in listed)
    ] == []


def test_the_page_installs_this_version_and_names_every_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    assert f'pip install "ffn_teach-{ffn_teach.__version__}-py3-none-any.whl[' in TEXT
    for extra in project["project"]["optional-dependencies"]:
        assert f"\n| `{extra}` |" in TEXT


def test_an_import_alone_is_no_example():
    example = ">>> from ffn_teach import MoELayer, SparseFFN\n>>> SparseFFN(4, 8).k\n2"
    missing = lacking(ffn_teach, used_in(example))
    assert set(ffn_teach.__all__) - set(missing) == {"SparseFFN"}


def test_no_example_is_passed_over():
    assert len(EXAMPLES) == TEXT.count("```pycon")
    assert sum(each.count(">>>") for each in EXAMPLES.values()) == TEXT.count(">>>")


@pytest.fixture(scope="module")
def run():
    """Run code in a kernel, as a notebook's cell, and return what it prints, and its value."""
    with run_kernel() as kernel:

        def run(code):
            shown = []

            def note(message):
                content = message["content"]
                if content.get("name") == "stdout":
                    shown.append(content["text"])
                elif message["msg_type"] == "execute_result":
                    shown.append(content["data"]["text/plain"] + "\n")

            reply = kernel.execute_interactive(code, output_hook=note)["content"]
            assert reply["status"] == "ok", "\n".join(reply["traceback"])
            return "".join(shown)

        run("%pprint")  # off, so that a value shows as at Python's own prompt
        yield run


@pytest.mark.slow
@pytest.mark.parametrize(
    "title",
    [
        pytest.param(t, marks=[pytest.mark.hub] * (GPT2 in EXAMPLES[t]))
        for t in EXAMPLES
    ],
)
def test_an_example_runs_by_itself_and_prints_what_the_page_shows(
    title, run, hub, tmp_path
):
    if GPT2 in EXAMPLES[title]:
        hub(GPT2)
    # %reset collects garbage, and would walk all of torch's objects each time.
    run(f"import gc, os; gc.freeze(); os.chdir({str(tmp_path)!r})\n%reset -f")
    agree = doctest.OutputChecker().check_output
    for line in doctest.DocTestParser().get_examples(EXAMPLES[title]):
        shown = run(line.source)
        assert agree(line.want, shown, doctest.ELLIPSIS), f"{line.source}{shown}"
