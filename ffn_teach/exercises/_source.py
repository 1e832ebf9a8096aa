"""A solution's source, with all that it needs to run in any notebook."""

import ast
import inspect
import symtable
import textwrap
from typing import Any


def standalone(solution: Any) -> str:
    """The source, after those imports of its module that it needs.

    A helper that it uses is imported too, and must be in the module's ``__all__``.
    """
    module = inspect.getmodule(solution)
    assert module is not None
    source = textwrap.dedent(inspect.getsource(solution))
    needed = free_names(source)
    imports = [
        _import_of(node, needed)
        for node in ast.parse(inspect.getsource(module)).body
        if isinstance(node, ast.Import | ast.ImportFrom) and bound_names(node) & needed
    ]
    helpers = sorted(needed.intersection(getattr(module, "__all__", ())))
    if helpers:
        imports.append(f"from {module.__name__} import {', '.join(helpers)}")
    return "\n".join([*imports, "", "", source]).lstrip()


def free_names(source: str) -> set[str]:
    """The global names that some code reads."""
    names, tables = set(), [symtable.symtable(source, "<source>", "exec")]
    while tables:
        table = tables.pop()
        tables += table.get_children()
        symbols = table.get_symbols()
        names |= {s.get_name() for s in symbols if s.is_global() and s.is_referenced()}
    return names


def bound_names(node: ast.stmt) -> set[str]:
    """The global names that a statement sets."""
    symbols = symtable.symtable(ast.unparse(node), "<source>", "exec").get_symbols()
    return {s.get_name() for s in symbols if s.is_assigned() or s.is_imported()}


def _import_of(node: ast.Import | ast.ImportFrom, used: set[str]) -> str:
    names = [a for a in node.names if (a.asname or a.name).split(".")[0] in used]
    start = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
    return f"{start}import {', '.join(map(ast.unparse, names))}"
