"""A solution's source, with all that it needs to run in any notebook."""

import ast
import inspect
import symtable
import textwrap
from typing import Any


def standalone(solution: Any) -> str:
    """The source, after the imports and helpers that it takes from its module.

    A helper in the module's ``__all__`` is imported, and any other is copied.
    """
    module = inspect.getmodule(solution)
    assert module is not None
    lines = inspect.getsource(module).splitlines()
    source = textwrap.dedent(inspect.getsource(solution)).rstrip()
    needed = free_names(source) - {solution.__name__}
    offered = set(getattr(module, "__all__", ()))

    found: dict[int, str] = {}  # by line, to keep the module's order
    statements = ast.parse("\n".join(lines)).body
    while True:
        before = len(needed)
        for node in statements:
            used = (bound_names(node) & needed) - offered
            if not used:
                continue
            if isinstance(node, ast.Import | ast.ImportFrom):
                found[node.lineno] = _import_of(node, used)
                continue
            first = min(n.lineno for n in [node, *getattr(node, "decorator_list", [])])
            found[first] = "\n".join(lines[first - 1 : node.end_lineno])
            needed |= free_names(found[first]) - {solution.__name__}
        if len(needed) == before:
            break

    parts = [found[line] for line in sorted(found)]
    imports = [part for part in parts if part.startswith(("import ", "from "))]
    helpers = [part for part in parts if part not in imports]
    names = sorted(needed & offered)
    if names:
        imports.append(f"from {module.__name__} import {', '.join(names)}")
    return "\n\n\n".join(filter(None, ["\n".join(imports), *helpers, source])) + "\n"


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
