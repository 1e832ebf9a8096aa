"""The running example as a mixture of experts, in which an expert is a group of rows."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ffn_teach.display import Drawing, Formula, number
from ffn_teach.display.drawing import WIDTH
from ffn_teach.figures import example
from ffn_teach.figures.charts import COLOURS
from ffn_teach.figures.rows import Column, Rows, vector
from ffn_teach.layers import MoELayer, PositionwiseFeedForward

ROUTER = [(1, 0), (-1, 2), (1, -1), (0, -1)]  # one row an expert
# Made-up vectors, named so that the text can speak of them. "cat" is the example's x.
TOKENS = {
    "my": (1, 2),
    "cat": (2, 1),
    "sat": (1, -2),
    "on": (0, 1),
    "the": (3, 1),
    "mat": (2, -1),
}
MOE, TROUBLE = COLOURS["moe"], COLOURS["trouble"]


def mixture(top_k: int = 2, **options: Any) -> MoELayer:
    """The example's eight units as four experts of two. The options are MoELayer's."""
    plain = partial(PositionwiseFeedForward, dropout=0.0, bias=False)
    moe = MoELayer(2, 2, 4, top_k, expert=plain, router_bias=False, **options)
    moe.gate.load_state_dict({"weight": torch.tensor(ROUTER)})
    dense = example.layer(d_ff=8)
    parts = zip(dense.w_1.weight.split(2), dense.w_2.weight.split(2, 1), strict=True)
    for expert, (w_1, w_2) in zip(moe.experts, parts, strict=True):
        expert.load_state_dict({"w_1.weight": w_1, "w_2.weight": w_2})
    return moe


def sentence() -> Tensor:
    """The six tokens of "my cat sat on the mat", one a row."""
    return torch.tensor([*TOKENS.values()], dtype=torch.float32)


@torch.no_grad()
def expert_rows(moe: MoELayer, x: Tensor) -> Drawing:
    """One token through a :func:`mixture`: the router's rows, and then the experts'."""
    routing, y = moe.route(x[None]), moe(x[None])[0]
    weights = routing_weights(moe, x)
    router = Rows(
        [
            Column("reads", "router's row", moe.gate.weight),
            Column("logit", "s", routing.logits[0], "→", 30),
            Column("probability", "p = softmax(s)", routing.probs[0], "→", 44),
            Column("weight", "g", weights, "", 44),
        ],
        top=34,
        pitch=26,
    )
    chosen = routing.experts[0].tolist()
    terms = [
        f"{number(weights[e])} × {vector(moe.experts[e](x))}" for e in sorted(chosen)
    ]
    drawing = Drawing(router.bottom + 318)
    drawing.readout = (
        f"{len(chosen)} of the 4 experts run{'s' if len(chosen) == 1 else ''}, and "
        f"y = {' + '.join(terms)} ≈ {vector(y)}."
    )
    drawing.alt = (
        f"The router's logits for {vector(x)} are {vector(routing.logits[0])}, which "
        f"give the probabilities {vector(routing.probs[0])}. {drawing.readout}"
    )
    drawing.label(11, 16, "x", size=14, bold=True)
    drawing.strip(router.xs[0], 16, x, width=26)
    drawing.label(84, 16, "the token", size=11, anchor="start", muted=True)
    router.draw_heads(drawing)
    for e, level in enumerate(router.ys):
        drawing.label(11, level, str(e + 1), size=11, muted=True)
        for place in range(2):
            router.draw_cells(drawing, place, level, e, f"expert {e + 1}")
        drawing.label(router.xs[1] + 48, level, "→", muted=True)
        with drawing.group(f"probability expert {e + 1}"):
            _share(drawing, router.xs[2], level, routing.probs[0, e])
        with drawing.group(f"weight expert {e + 1}", faint=e not in chosen):
            drawing.label(router.xs[2] + 56, level, "→", muted=True)
            _share(drawing, router.xs[3], level, weights[e] if e in chosen else None)

    top = router.bottom + 16
    heads = [(46, "reads"), (99, "activation"), (151, "writes"), (212, "answer")]
    for across, head in [*heads, (262, "g"), (320, "adds")]:
        drawing.label(across, top + 8, head, size=11, bold=True)
    for e, expert in enumerate(moe.experts):
        _expert(drawing, top + 48 + 60 * e, e, expert, x, weights[e], e in chosen)
    with drawing.group("y"):
        drawing.label(278, top + 280, "the sum, y = MoE(x)", anchor="end", bold=True)
        drawing.strip(320, top + 280, y, width=36)
    return drawing


def _expert(
    drawing: Drawing, y: float, e: int, ffn: Any, x: Tensor, g: Tensor, runs: bool
) -> None:
    """One expert's two rows in a frame and, if it runs, its answer."""
    look: dict[str, Any] = dict(colour=MOE, fill=0.05) if runs else dict(fill=0)
    with drawing.group(f"expert {e + 1}", faint=not runs):
        drawing.box(WIDTH / 2, y, WIDTH - 2, 55, dashed=not runs, **look)
        for n, value in enumerate(ffn.activation(ffn.w_1(x))):
            level = y - 12 + 24 * n
            drawing.label(11, level, str(2 * e + n + 1), size=11, muted=True)
            drawing.strip(46, level, ffn.w_1.weight[n], width=26)
            drawing.label(79, level, "→", muted=True)
            drawing.cell(99, level, value if runs else None, width=26)
            drawing.label(118, level, "×", muted=True)
            drawing.strip(151, level, ffn.w_2.weight[:, n], width=26)
    if not runs:
        drawing.label(270, y, f"expert {e + 1} does not run", muted=True)
        return
    drawing.label(270, y - 15, f"expert {e + 1}", bold=True)
    with drawing.group(f"answer {e + 1}"):
        drawing.strip(212, y + 10, ffn(x), width=24)
        drawing.label(240, y + 10, "×", size=11, muted=True)
        _share(drawing, 262, y + 10, g, width=34)
        drawing.label(283, y + 10, "≈", size=11, muted=True)
        drawing.strip(322, y + 10, g * ffn(x), width=35)


@torch.no_grad()
def queues(moe: MoELayer, step: int) -> Drawing:
    """The :func:`sentence` at top-2: 1 routed, 2 sorted, 3 run, and 4 put back."""
    x, words = sentence(), list(TOKENS)
    routing, y = moe.route(x), moe(x)
    choices = routing.experts.flatten()
    # Each choice is a copy of its token. They stand by token at first, then by expert.
    groups = choices if step > 1 else torch.arange(len(x)).repeat_interleave(2)
    places = groups.argsort(stable=True).argsort()
    levels = (68 + 23 * places + 23 * groups).tolist()
    if step == 1:
        levels = [68 + 60 * (n // 2) + 23 * (n % 2) for n in range(len(choices))]

    drawing = Drawing(408)
    middle = "the router's choices" if step == 1 else "the experts' queues"
    for across, head in [(26, "tokens"), (170, middle), (324, "outputs")]:
        drawing.label(across, 10, head, bold=True)
    for across, note in [
        (134, "copy"),
        (189, "answer" if step > 1 else ""),
        (234, "weight"),
    ]:
        drawing.label(across, 26, note, size=11, muted=True)
    for t, word in enumerate(words):
        for across in [26, 324]:
            drawing.label(across, 60 + 60 * t, word, bold=word == "cat")
        drawing.strip(26, 80 + 60 * t, x[t], width=24)
        with drawing.group(f"output {word}"):
            drawing.strip(324, 80 + 60 * t, y[t] if step > 3 else [None] * 2, width=35)
    for e in choices.unique().tolist() if step > 1 else []:
        first, *_, last = 2 * [levels[n] for n in (choices == e).nonzero()]
        with drawing.group(f"queue {e + 1}"):
            frame = 169, (first + last) / 2 - 7, 172, last - first + 41
            drawing.box(*frame, colour=MOE, fill=0.05)
            drawing.label(170, first - 19, f"expert {e + 1}", size=11, bold=True)

    told = []
    for n, (e, level) in enumerate(zip(choices.tolist(), levels, strict=True)):
        t, g = n // 2, routing.weights.flatten()[n]
        answer, home, word = moe.experts[e](x[t]), 80 + 60 * t, words[t]
        with drawing.group(f"{word} in {e + 1}"):
            drawing.label(108, level, word, size=11, anchor="end", bold=word == "cat")
            drawing.strip(134, level, x[t], width=23, height=22)
        with drawing.group(f"weight of {word} in {e + 1}"):
            drawing.label(226, level, number(g), size=11, anchor="start")
        if step == 1:
            drawing.label(162, level, f"to expert {e + 1}", size=11, anchor="start")
        else:
            with drawing.group(f"answer to {word} in {e + 1}"):
                cells = answer if step > 2 else [None] * 2
                drawing.label(162, level, "→", size=11, muted=True)
                drawing.label(219, level, "×", size=11, muted=True)
                drawing.strip(190, level, cells, width=23, height=22)
        with drawing.group(f"{word} to {e + 1} by {level}", faint=word != "cat"):
            _thread(drawing, (51, home), (83, level))
        if step > 3:
            with drawing.group(f"{word} from {e + 1}", faint=word != "cat"):
                _thread(drawing, (255, level), (289, home))
        answered = f", which answers {vector(answer)}" if step > 2 else ""
        told.append(
            f"“{word}” goes with weight {number(g)} to expert {e + 1}{answered}."
        )
    outputs = f" The outputs are {', '.join(map(vector, y))}." if step > 3 else ""
    drawing.alt = " ".join(told) + outputs
    return drawing


@torch.no_grad()
def overflow(moe: MoELayer) -> Drawing:
    """The :func:`sentence` in its queues, against the layer's capacity if it has one."""
    routing = moe.route(sentence())
    room, words = routing.capacity, list(TOKENS)
    drawing, told = Drawing(40 + 30 * max(room or 0, 5)), []
    for e, load in enumerate(routing.load().tolist()):
        across, slots = 48 + 88 * e, load if room is None else room
        drawing.label(across, 10, f"expert {e + 1}", bold=True)
        drawing.box(across, 27 + 15 * slots, 78, 30 * slots + 6, colour=MOE, fill=0.04)
        for place in range(load, slots):
            with drawing.group(f"padding {place + 1} in {e + 1}", faint=True):
                drawing.box(across, 42 + 30 * place, 66, 24, fill=0, dashed=True)
        for place, (t, slot) in enumerate((routing.experts == e).nonzero().tolist()):
            kept = bool(routing.kept[t, slot])
            level = 42 + 30 * place + (0 if kept else 10)
            with drawing.group(f"{words[t]} in {e + 1}"):
                text, colour = (words[t], MOE) if kept else (f"✕ {words[t]}", TROUBLE)
                drawing.box(across, level, 66, 24, text, colour=colour)
            told.append(f"expert {e + 1} {'serves' if kept else 'drops'} “{words[t]}”")
    served, choices = int(routing.kept.sum()), routing.kept.numel()
    drawing.alt = f"Four queues: {', '.join(told)}."
    drawing.readout = (
        "With no capacity each queue is as long as it needs to be, so nothing is "
        "dropped and nothing is padded."
        if room is None
        else f"Each expert has {room} places. Of the {choices} choices, "
        f"{choices - served} are dropped, and {4 * room - served} places hold padding."
    ).replace(" 1 are", " 1 is")
    return drawing


def router_gradient(moe: MoELayer, x: Tensor, delta_y: Tensor) -> Drawing:
    """What one token teaches the router's four logits, as autograd finds it."""
    logits: list[Tensor] = []
    with moe.gate.register_forward_hook(lambda _, __, out: logits.append(out)):
        y = moe(x[None])[0]
    delta_s = torch.autograd.grad(y, logits, delta_y)[0][0]
    weights = routing_weights(moe, x).detach()
    # Weights that are not renormalised are probabilities, which idle experts share in.
    raw = not moe.renormalize
    shares = logits[0][0].softmax(dim=0) if raw else weights
    answers = torch.stack([expert(x) for expert in moe.experts]).detach()
    xs, drawing, told = [92, 144, 196, 248], Drawing(232), []
    drawing.label(14, 16, Formula("δ_{y}"), size=14, bold=True)
    drawing.strip(xs[0], 16, delta_y, width=26)
    drawing.label(126, 16, "from the later layers", size=11, anchor="start", muted=True)
    heads = [("answer", "o"), ("δ_{g}", "δ_{y} · o")]
    heads += [("prob.", "p") if raw else ("weight", "g")]
    heads += [("δ_{s}", "gradient"), ("the logit", "will")]
    for across, (title, note) in zip([*xs, 316], heads, strict=True):
        drawing.label(across, 44, Formula(title), bold=True)
        drawing.label(across, 59, Formula(note), size=11, muted=True)
    for e, slope in enumerate(delta_s.tolist()):
        level, ran, moves = 86 + 30 * e, bool(weights[e]), number(slope) != "0"
        fate = "stay" if not moves else "fall" if slope > 0 else "rise"
        with drawing.group(f"expert {e + 1}", faint=not (ran or raw)):
            drawing.label(6, level, f"expert {e + 1}", anchor="start")
            drawing.strip(xs[0], level, answers[e] if ran else [None] * 2, width=26)
            delta_g = answers[e] @ delta_y if ran else 0
            drawing.cell(xs[1], level, delta_g if ran or raw else None, width=30)
            _share(drawing, xs[2], level, shares[e] if ran or raw else None)
        with drawing.group(f"logit {e + 1}", faint=not moves):
            drawing.cell(xs[3], level, slope, width=46, full=0.6)
            drawing.label(310, level, fate, anchor="start")
            if moves:
                way = 9 if slope > 0 else -9
                drawing.arrow(
                    (298, level - way), (298, level + way), colour=MOE, width=2
                )
        told.append(f"Expert {e + 1}'s logit has the gradient {number(slope)}.")
    with drawing.group("the mixture"):
        drawing.line((6, 195), (168, 195), width=1)
        words = f"mean, weighted by {'p' if raw else 'g'}"
        drawing.label(6, 214, words, anchor="start", bold=True)
        drawing.cell(xs[1], 214, y.detach() @ delta_y, width=34)
        words = "each expert is compared with this"
        drawing.label(172, 214, words, size=11, anchor="start", muted=True)
    learning = sum(number(slope) != "0" for slope in delta_s)
    drawing.readout = f"{learning or 'None'} of the 4 logits get a gradient."
    drawing.alt = " ".join(told)
    return drawing


def routing_weights(moe: MoELayer, x: Tensor) -> Tensor:
    """Every expert's routing weight for one token, which is 0 if it is not chosen."""
    routing = moe.route(x[None])
    unchosen = torch.zeros(len(moe.experts))
    return unchosen.scatter(0, routing.experts[0], routing.weights[0])


def _share(
    drawing: Drawing, x: float, y: float, value: Tensor | None, width: float = 44
) -> None:
    """A cell for a number from 0 to 1."""
    drawing.cell(x, y, value, width=width, full=1, colour=MOE)


def _thread(
    drawing: Drawing, start: tuple[float, float], end: tuple[float, float]
) -> None:
    """An S-shaped line that leaves and arrives level."""
    (x, y), across, down = start, end[0] - start[0], end[1] - start[1]
    shares = [n / 12 for n in range(13)]
    points = [(x + across * u, y + down * u * u * (3 - 2 * u)) for u in shares]
    drawing.line(*points, colour=MOE)
