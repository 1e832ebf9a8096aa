"""The workbench: the book's layers on a plane, which the reader drags and trains.

A scene is an entry of ``scenes.toml``. This file writes its markup, so that the page has
its final shape before any script runs, and ``SCRIPTS`` bring it to life.
"""

import json
import re
import tomllib
from html import escape
from importlib import resources
from typing import Any

import ipywidgets
import jinja2
from IPython.display import display

from ffn_teach._checks import check_choice
from ffn_teach.display import environment
from ffn_teach.figures import example
from ffn_teach.figures.experts import mixture

# Each needs only those before it. The engine runs without a page.
ENGINE = ["numbers", "layers", "points", "training", "scene", "keeping", "pytorch"]
SCRIPTS = [*ENGINE, "regions", "handles", "rows", "plane", "bench", "page"]
# What a page can do without. No string in these files looks like one of them.
INDENTS_AND_COMMENTS = re.compile(r"^ *(//.*\n|/\*.*\*/\n|\n)?| // .*", re.MULTILINE)
SPACES = re.compile(r"(?<=[{};:])\s| (?=[{}])")
Table = dict[str, Any]


def read(name: str) -> str:
    return (resources.files(__name__) / name).read_text(encoding="utf-8")


def script(names: list[str] = SCRIPTS) -> str:
    return INDENTS_AND_COMMENTS.sub("", "".join(read(f"{name}.js") for name in names))


def style() -> str:
    return SPACES.sub("", INDENTS_AND_COMMENTS.sub("", read("workbench.css")))


def scenes() -> dict[str, Table]:
    """Each scene, with its defaults and its controls filled in."""
    written = tomllib.loads(read("scenes.toml"))
    defaults, controls = written.pop("defaults"), written.pop("controls")
    for name, own in written.items():
        scene = written[name] = defaults | own
        scene["settings"] = defaults["settings"] | own.get("settings", {})
        scene["controls"] = {
            key: _control(controls[key], scene.get("offers", {}).get(key))
            for key in scene["controls"]
        }
    return written


def _control(control: Table, offered: list[Any] | None) -> Table:
    """Named values make a row of buttons, and any others a slider."""
    names = control.get("names", {})
    values = offered or control.get("values") or list(names)
    labels = [names.get(value, str(value)) for value in values]
    return control | {"values": values, "labels": labels}


def plan(scene: Table) -> Table:
    """What the scripts need of a scene: none of its prose, and the example's weights."""
    keys = [
        "settings",
        "extent",
        "round",
        "pace",
        "token",
        "target",
        "rival",
        "columns",
    ]
    made = {key: scene[key] for key in keys if key in scene}
    made["controls"] = {
        name: {key: control[key] for key in ["values", "labels"]}
        for name, control in scene["controls"].items()
    }
    made["challenges"] = [challenge["when"] for challenge in scene["challenges"]]
    if "example" in scene:
        layer = mixture() if scene["settings"]["experts"] > 1 else example.layer(8)
        weights = layer.state_dict()
        made["example"] = {name: weight.tolist() for name, weight in weights.items()}
        made["token"] = example.token().tolist()
    return made


def markup(name: str, *, linked: bool = True) -> str:
    """A scene's HTML. Only a page with an address of its own can be ``linked`` to."""
    every = scenes()
    check_choice("scene", name, every)
    templates = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    data = json.dumps(plan(every[name]), separators=(",", ":"), allow_nan=False)
    template = templates.from_string(read("scene.html"))
    return template.render(every[name], name=name, data=data, linked=linked)


def page(name: str, *, linked: bool = False) -> str:
    """A document that holds a scene and all that it needs."""
    present = (resources.files("ffn_teach.display") / "present.js").read_text("utf-8")
    return (
        f'<!DOCTYPE html><html lang="en" class="wb-framed"><meta charset="utf-8">'
        f"<title>Workbench</title><style>{style()}</style>"
        f"<body>{markup(name, linked=linked)}<script>{present}{script()}</script>"
    )


def framed(name: str) -> str:
    return (
        f'<iframe title="Workbench" srcdoc="{escape(page(name))}" allow="fullscreen; '
        'clipboard-write" style="width:100%;height:800px;border:0;color:inherit"></iframe>'
    )


def workbench(scene: str = "all") -> None:
    """Show a scene of the workbench, which runs in the browser and needs no kernel.

    A scene is named after its chapter's file, such as ``"gating"``, and ``"all"`` has
    every control.
    """
    words = f"The workbench's scene “{scene}”. To see it, run this cell."
    if environment.building():
        display({"text/html": markup(scene)}, raw=True)
    elif environment.on_colab():
        display(ipywidgets.HTML(framed(scene)))
    else:
        # From a notebook that is not trusted, Jupyter removes the frame and the style.
        note = (
            f'<style>.wb-note {{ display: none }}</style><p class="wb-note">{words}</p>'
        )
        display({"text/html": framed(scene) + note, "text/plain": words}, raw=True)
