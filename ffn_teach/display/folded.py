"""Keeping a chapter's folded cells out of its reader's way.

A notebook has one namespace, and stops at its first error. Left so, a student's
``load = ...`` or a change to a setting would end Run All in code that they never saw.
"""

import ast
import inspect
import symtable
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import CodeType

from IPython.core.interactiveshell import ExecutionInfo, InteractiveShell

from ffn_teach.display import environment

Namespace = dict[str, object]
# The first line that `make notebooks` gives each kind of cell, and what a failure costs.
LOSSES = {
    "# @title Figure code": "this figure cannot be drawn",
    "# @title Checks of the text": "the text cannot be checked",
    "# @title Question": "this question cannot be set",
}


@contextmanager
def swapped_in(values: Namespace, namespace: Namespace) -> Iterator[None]:
    """Put these values in the namespace for a while, and then the reader's own back."""
    theirs = {name: namespace[name] for name in values if name in namespace}
    namespace.update(values)
    try:
        yield
    finally:
        namespace.update(theirs)


class FoldedCells(ast.NodeTransformer):
    """Runs each folded cell inside ``with folded_cells.running():``.

    What such a cell assigns, and what any cell imports, keeps its meaning for the folded
    cells that follow. So all that they take from the reader is the visible variables.
    """

    def __init__(self, namespace: Namespace, history: list[str]) -> None:
        self.namespace, self.history = namespace, history
        self.read = 0  # how much of the history
        self.own: Namespace = {}
        self.title = ""  # of the cell that is about to run

    def before_cell(self, cell: ExecutionInfo) -> None:
        self.title = _title(cell.raw_cell or "")
        for source in self.history[self.read :]:
            # A folded cell that ran before there was anyone to watch it.
            unwatched = self.read == 0 and _title(source) in LOSSES
            for symbol in _symbols(source):
                kept = symbol.is_imported() or (unwatched and symbol.is_assigned())
                name = symbol.get_name()
                if kept and name in self.namespace:
                    self.own.setdefault(name, self.namespace[name])
        self.read = len(self.history)

    def visit_Module(self, cell: ast.Module) -> ast.Module:
        title, self.title = self.title, ""  # a magic, such as %time, comes here again
        if title not in LOSSES or not cell.body:
            return cell
        outer = ast.parse(f"with get_ipython().folded_cells.running({title!r}): ...")
        assert isinstance(outer.body[0], ast.With)
        outer.body[0].body = cell.body
        return outer

    @contextmanager
    def running(self, title: str) -> Iterator[None]:
        names, own = self.namespace, self.own
        theirs = {n: v for n, v in names.items() if n not in own or own[n] is not v}
        names.update(own)
        before = dict(names)
        try:
            yield
        except Exception as error:  # whatever the reader's change has led to
            if environment.strict():
                raise
            cause = f"{type(error).__name__}: {error}".partition("\n")[0][:200]
            print(f"Note: with your changes {LOSSES[title]} ({cause}).")
        finally:
            for name, value in names.items():
                if name not in before or before[name] is not value:
                    own[name] = value
            names.update(theirs)


def watch(shell: InteractiveShell | None) -> None:
    """From the next cell on, run the folded cells of this kernel as described above."""
    if shell is not None and not hasattr(shell, "folded_cells"):
        cells = FoldedCells(shell.user_ns, shell.user_ns["_ih"])
        vars(shell)["folded_cells"] = cells
        shell.events.register("pre_run_cell", cells.before_cell)
        shell.ast_transformers.append(cells)


def variables_of(fn: Callable[..., object]) -> tuple[Namespace, Namespace]:
    """The variables that a function uses, itself or through helpers, and their home."""
    namespace = getattr(_plain(fn), "__globals__", {})
    found: Namespace = {}
    waiting: list[object] = [fn]
    while waiting:
        each = _plain(waiting.pop())
        if inspect.isfunction(each) and each.__globals__ is namespace:
            for name in (_names(each.__code__) & namespace.keys()) - found.keys():
                found[name] = namespace[name]
                waiting.append(found[name])
    return found, namespace


def _title(source: str) -> str:
    return source.partition("\n")[0].strip()


def _symbols(source: str) -> list[symtable.Symbol]:
    try:
        return symtable.symtable(source, "cell", "exec").get_symbols()
    except SyntaxError:  # the cell did not run
        return []


def _plain(value: object) -> object:
    """The function inside a partial, a cache or a decorator."""
    value = value.func if isinstance(value, partial) else value
    return inspect.unwrap(value) if inspect.isroutine(value) else value


def _names(code: CodeType) -> set[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*map(_names, inner))
