"""Surgery on the running example: pruning deletes rows, and upcycling copies them."""

from typing import Any

import torch
from torch import Tensor

from ffn_teach import probes, surgery
from ffn_teach.display import Drawing, number
from ffn_teach.display.drawing import WIDTH
from ffn_teach.figures import example, experts
from ffn_teach.figures.charts import COLOURS
from ffn_teach.figures.rows import Column, Rows, vector

TARGET, RATE = (3.0, -2.0), 0.05  # of the one training step that is drawn


@torch.no_grad()
def pruned_rows(keep: int) -> Drawing:
    """The example's four units on six tokens, with all but the best ``keep`` marked as cut."""
    whole, x = example.layer(), experts.sentence()
    (hidden,) = probes.hidden_values(whole, x).values()
    importance = surgery.by_activation(whole, hidden.square().sum(dim=0))
    lost = sorted(importance.argsort()[: len(importance) - keep].tolist())
    y = surgery.keep_best(whole, importance, keep / len(importance))(x)
    change = y - whole(x)
    columns = [
        Column("reads", "row of W₁", whole.w_1.weight, width=24),
        Column("activation on each token", "", hidden.T, width=26),
        Column("writes", "column", whole.w_2.weight.T, width=24),
        Column("worth", "", importance, width=40),
    ]
    rows = Rows(columns, top=4)
    drawing, middle = Drawing(rows.bottom + 124), rows.xs[1]
    rows.draw(drawing)
    for n, word in enumerate(experts.TOKENS):
        drawing.label(middle + 26 * (n - 2.5), 26, word, size=11, muted=True)
    for n in lost:
        with drawing.group(f"cut {n + 1}"):
            look: dict[str, Any] = dict(
                colour=COLOURS["trouble"], fill=0.15, dashed=True
            )
            drawing.box(WIDTH / 2, rows.ys[n], WIDTH - 4, rows.pitch - 1, **look)
    for name, values, level in [("output", y, 36), ("change", change, 94)]:
        drawing.label(middle - 86, rows.bottom + level, name, anchor="end", bold=True)
        with drawing.group(name):
            drawing.grid(middle, rows.bottom + level, values.T, width=26, full=10)

    moved = int(change.any(dim=1).sum())
    names = [str(n + 1) for n in lost]
    gone = " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
    drawing.readout = (
        f"Without unit{'s' if len(lost) > 1 else ''} {gone}, the outputs of {moved} of the "
        f"{len(x)} tokens change. All the changes together have a length of "
        f"{number(change.norm())}."
        if lost
        else "With every unit kept, no output changes."
    )
    drawing.alt = f"{rows.describe()} {drawing.readout}"
    return drawing


def upcycled_rows(step: int) -> Drawing:
    """The example's FFN (1), copied (2), routed (3), and after one step of training (4)."""
    dense, x = example.layer(), example.token()
    with torch.random.fork_rng([]):
        moe: Any = surgery.upcycle(dense, num_experts=3, top_k=2)
    moe.gate.load_state_dict({"weight": torch.tensor(experts.ROUTER[:3])})
    if step == 4:
        ((moe(x[None])[0] - torch.tensor(TARGET)).square().sum() / 2).backward()
        for expert in moe.experts:
            expert.w_2.weight.data -= RATE * expert.w_2.weight.grad
    weights = experts.routing_weights(moe, x)
    y = dense(x) if step == 1 else moe(x[None])[0]

    drawing = Drawing(392)
    heads = {
        "reads": 52,
        "activation": 104,
        "writes": 166,
        "its output": 256,
        "weight": 334,
    }
    for title, across in [*heads.items()][: 4 + (step > 2)]:
        drawing.label(across, 10, title, size=11, bold=True)
    for n, expert in enumerate(moe.experts[: 1 if step == 1 else 3]):
        weight = weights[n] if step > 2 else None
        _draw_expert(drawing, "FFN" if step == 1 else f"{n + 1}", n, expert, x, weight)
    if step != 2:
        level = 374
        with drawing.group("y"):
            drawing.label(
                210,
                level,
                "y" if step == 1 else "the weighted sum, y",
                anchor="end",
                bold=True,
            )
            drawing.strip(256, level, y, width=38)
    first, _, third = map(number, weights)
    drawing.readout = [
        f"The dense FFN turns the token {vector(x)} into {vector(y)}.",
        "Copy it three times. The copies are the experts, and all give the same answer.",
        f"A new router picks two, with weights {first} and {third}. These sum to 1, so "
        f"y is still {vector(y)}, and any other two would have given the same.",
        f"Train W₂ for one step, towards {vector(TARGET)}. Each expert moves in "
        f"proportion to its weight, so the copies begin to differ.",
    ][step - 1]
    outputs = ", ".join(vector(expert(x)) for expert in moe.experts)
    drawing.alt = drawing.readout
    if step > 1:
        drawing.alt += f" The experts' outputs are {outputs}."
    return drawing


def _draw_expert(
    drawing: Drawing, name: str, place: int, ffn: Any, x: Tensor, weight: Tensor | None
) -> None:
    middle, (hidden,) = 74 + 112 * place, probes.hidden_values(ffn, x[None]).values()
    colour = COLOURS["ffn" if name == "FFN" else "moe"]
    with drawing.group(f"expert {place + 1}", faint=weight is not None and not weight):
        drawing.box(152, middle, 298, 104, colour=colour, fill=0.04)
        drawing.label(
            256, middle - 26, name if name == "FFN" else f"expert {name}", size=11
        )
        for n in range(len(ffn.w_1.weight)):
            drawing.label(15, middle + 24 * (n - 1.5), str(n + 1), size=11, muted=True)
        drawing.grid(52, middle, ffn.w_1.weight, width=24)
        drawing.grid(104, middle, hidden.T, width=26)
        with drawing.group(f"writes {place + 1}"):
            drawing.grid(166, middle, ffn.w_2.weight.T, width=38)
        with drawing.group(f"output {place + 1}"):
            drawing.strip(256, middle, ffn(x), width=38)
    if weight is not None:
        with drawing.group(f"weight {place + 1}"):
            drawing.label(309, middle, "×", muted=True)
            drawing.cell(336, middle, weight, width=38, full=1, colour=colour)
