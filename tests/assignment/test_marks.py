"""The assignment's own tests, tried on wrong, borrowed and differently right answers."""

import re

import pytest
import torch
from otter.test_files.exception_test import ExceptionTestFile

GATES = "gate, up = x @ w_gate.T, x @ w_up.T"
FORWARD = "return (gate * gate.sigmoid() * up) @ w_down.T"
MIX = "total.index_add_(0, token, weights[token, slot, None] * expert(x[token]))"
ONE_MAX = "(e := (logits - max(logits.flatten(), default=0)).exp()) / e.sum(1, True)"
WITHOUT_K = "chosen.numel() if mask is None else mask.sum()"
COPIES = "__import__('copy').deepcopy(e)"
WIDTH = "(3 * dense_width - num_experts) // (3 * top_k)"
BEST = "best = min(rates, key=means.get)"
NEVER_RESET = (
    "if not found or min(means.values()) < low:\n"
    "            low, best = min(means.values()), min(rates, key=means.get)"
)
WRONG = [
    ("swiglu", GATES, "up, gate = x @ w_gate.T, x @ w_up.T"),
    ("swiglu", "gate.sigmoid() * up", "gate.exp() / (1 + gate.exp()) * up"),
    ("swiglu", FORWARD, "return x.copy_((gate * gate.sigmoid() * up) @ w_down.T)"),
    ("backward", "opening * (1 + gate * (1 - opening))", "opening"),
    ("backward", "(grad_gate @ w_gate + grad_up @ w_up)", "(grad_up @ w_up)"),
    ("backward", "@ w_up).reshape(x.shape)", "@ w_up)"),
    ("backward", "opening = gate.sigmoid()", "opening = gate.exp() / (1 + gate.exp())"),
    ("expert", "ByHand.apply(x,", "swiglu(x,"),
    ("expert", "= self.gate_proj, self.up_proj,", "= self.up_proj, self.gate_proj,"),
    ("expert", "(d_ff, d_model, bias=False)", "(d_ff, d_model)"),
    (
        "expert",
        "backward(x, w_gate, w_up, w_down)",
        "backward(x, w_up, w_gate, w_down)",
    ),
    ("route", "if top_k > 1:", "if True:"),
    ("route", "keepdim=True)", "keepdim=True).detach()"),
    ("route", "return probs, chosen", "return probs.detach(), chosen"),
    ("route", "logits.softmax(dim=-1)", "logits.exp() / logits.exp().sum(1, True)"),
    ("dispatch", "expert(x[token])", "expert(x)[token]"),
    ("dispatch", MIX, f"if len(token): {MIX}"),
    ("dispatch", "slot, None]", "slot, None].detach()"),
    (
        "dispatch",
        "weights[token, slot,",
        "(weights / weights.sum(1, True))[token, slot,",
    ),
    ("balance", "bincount(minlength=n_experts)", "bincount()"),
    ("balance", "max(chosen.numel(), 1)", "max(len(chosen), 1)"),
    ("balance", "if mask is not None:", "if False:"),
    ("balance", "probs.sum(dim=0)", "probs.detach().sum(dim=0)"),
    ("balance", "max(len(probs), 1)", "len(probs)"),
    ("layer", "balance_loss(probs, chosen)", "balance_loss(probs.detach(), chosen)"),
    ("layer", "SwiGLU(d_model, d_ff) for", "e for e in [SwiGLU(d_model, d_ff)] for"),
    ("layer", "self.top_k = top_k", "self.top_k = 2"),
    ("layer", "nn.ModuleList(", "list("),
    ("width", "- num_experts) //", ") //"),
    ("width", "- num_experts) //", "- num_experts) /"),
    ("width", "- num_experts) //", "- num_experts + 3 * top_k - 1) //"),
    ("trial", "math.inf if math.isnan(mean) else mean", "mean"),
    ("trial", "statistics.fmean(run(", "min(run("),
    ("trial", "for seed in tuning_seeds)", "for seed in seeds)"),
    ("trial", "if set(tuning_seeds) & set(seeds):", "if tuning_seeds == seeds:"),
    ("interval", "statistics.stdev", "statistics.pstdev"),
    ("interval", "zip(ours, theirs, strict=True)", "zip(sorted(ours), sorted(theirs))"),
    ("interval", "a - b for", "b - a for"),
    # Each of these is right for some one layout, k, offset, name or remainder.
    ("swiglu", GATES, f"x.view(-1, x.shape[-1]); {GATES}"),
    ("swiglu", FORWARD, f"{FORWARD[:7]}({FORWARD[7:]}).squeeze()"),
    ("backward", "x.reshape(-1, x.shape[-1]), grad", "x.view(-1, x.shape[-1]), grad"),
    ("backward", "grad_y.reshape(", "grad_y.view("),
    ("backward", "grad_gate.T @ rows", "(grad_gate.T @ rows).double()"),
    ("expert", "ctx.save_for", "ctx.gate = x @ w_gate.T; ctx.save_for"),
    ("route", "logits.softmax(dim=-1)", ONE_MAX),
    ("route", "logits.softmax(dim=-1)", "logits.clamp(min=-100).softmax(dim=-1)"),
    ("route", "if top_k > 1:", "if 1 < top_k < 4:"),
    ("dispatch", "chosen == number", "(chosen == number) & (weights > 0)"),
    (
        "dispatch",
        "total = torch.zeros_like(x)",
        "total = 0 * x + 0 * chosen.view(-1).sum()",
    ),
    ("balance", "max(chosen.numel(), 1)", f"max({WITHOUT_K}, 1)"),
    ("balance", "counts = chosen.flatten()", "counts = chosen.view(-1)"),
    ("balance", "probs[mask], chosen", "probs[mask].detach(), chosen"),
    (
        "layer",
        "SwiGLU(d_model, d_ff) for",
        f"{COPIES} for e in [SwiGLU(d_model, d_ff)] for",
    ),
    ("layer", " rows = x.reshape(-1, x.shape[-1])", " rows = x.view(-1, x.shape[-1])"),
    ("layer", "dispatch(rows,", "dispatch(rows.detach(),"),
    (
        "layer",
        "balance_loss(probs, chosen)",
        "balance_loss(probs, chosen) * self.training",
    ),
    ("width", WIDTH, "dense_width // top_k - math.ceil(num_experts / (3 * top_k))"),
    ("width", WIDTH, "(3 * dense_width - num_experts - 1) // (3 * top_k)"),
    ("trial", BEST, NEVER_RESET),
    ("trial", "min(rates, key", "min(sorted(rates), key"),
    ("trial", "min(rates, key", "min(rates[::-1], key"),
    ("trial", "statistics.fmean(run(", "max(run("),
    ("trial", "statistics.fmean(run(", "statistics.median(run("),
    ("trial", "seed) for seed in seeds]", "seed) for seed in sorted(seeds)]"),
    ("trial", "set(tuning_seeds) & set(seeds)", "tuning_seeds[-1] in seeds"),
    (
        "trial",
        "if set(tuning_seeds) & set(seeds):",
        "if any(set(tuning_seeds) & set(seeds)):",
    ),
    ("interval", "return statistics.fmean(gaps)", "return abs(statistics.fmean(gaps))"),
]
# Sound answers that lean on what the text promises, or on the student's own parts.
LEANING = {
    "return probs, chosen, weights": (
        "from collections import namedtuple\n"
        "    return namedtuple('Routed', 'p who g')(probs, chosen, weights)"
    ),
    "probs, chosen, weights = route(self.router(rows), self.top_k)": (
        "r = route(self.router(rows), self.top_k); probs, chosen, weights = r.p, r.who, r.g"
    ),
    "for _ in range(num_experts))": (
        "for _ in range(num_experts))\n"
        "        for expert in self.experts: nn.init.zeros_(expert.down_proj.weight)"
    ),
    "def dispatch(x, experts, chosen, weights)": (
        "def dispatch(x, experts, chosen, weights, verbose=True)"
    ),
    "self.experts, chosen, weights)": "self.experts, chosen, weights, verbose=False)",
    "expert(x[token])": "expert.forward(x[token])",
    "class SwiGLU(": "by_hand = ByHand.apply\nclass SwiGLU(",
    "return ByHand.apply(x,": "return by_hand(x,",
    "statistics.fmean(run(name, rate, seed) for seed in tuning_seeds)": (
        "torch.tensor([run(name, rate, seed) for seed in tuning_seeds]).mean()"
    ),
    WIDTH: f"__import__('numpy').int64({WIDTH})",
    "grad_hidden = grad_rows @ w_down": (
        "grad_hidden = torch.vmap(lambda w: grad_rows @ w, 1, 1)(w_down)"
    ),
}
OTHER_WAYS = """
import numpy
from torch.nn import functional as F

def swiglu(x, w_gate, w_up, w_down):
    gate, up = F.linear(x, torch.cat([w_gate, w_up])).chunk(2, -1)
    return F.linear(F.silu(gate) * up, w_down)

@torch.no_grad()
def swiglu_backward(dy, x, a, b, c):
    g, u, dh = F.linear(x, a), F.linear(x, b), dy @ c
    dg, du = dh * u * (F.silu(g) + g.sigmoid() * (1 - F.silu(g))), dh * F.silu(g)
    outer = lambda p, q: torch.einsum("...i,...j->ij", p, q)
    return dg @ a + du @ b, outer(dg, x), outer(du, x), outer(dy, F.silu(g) * u)

def route(logits, k):
    chosen, p = (-logits).argsort(1)[:, :k], logits.log_softmax(1).exp()
    return p, chosen, p.gather(1, chosen) if k == 1 else logits.gather(1, chosen).softmax(1)

def dispatch(x, experts, chosen, weights):
    k, order = chosen.shape[1], chosen.flatten().argsort()
    queues = x[order // k].split(chosen.flatten().bincount(minlength=len(experts)).tolist())
    out = torch.cat([e(rows) for e, rows in zip(experts, queues)])[order.argsort()]
    return (out.view(len(x), k, x.shape[1]) * weights[..., None]).sum(1)

def balance_loss(probs, chosen, mask=None):
    real = torch.ones(len(probs)) if mask is None else mask.float()
    real = real[:, None] / real.sum().clamp(min=1)
    f = (F.one_hot(chosen, probs.shape[1]).float().mean(1) * real).sum(0)
    return (f * (probs * real).sum(0)).sum() * probs.shape[1]

def expert_width(dense, experts, k):
    return math.floor((dense - experts / 3) / k + 1e-9)

def fair_trial(run, names, rates, tuning_seeds, seeds):
    if any(seed in seeds for seed in tuning_seeds):
        raise ValueError
    tried = numpy.array([[[run(n, r, s) for s in tuning_seeds] for r in rates] for n in names])
    best = [rates[i] for i in numpy.nan_to_num(tried.mean(2), nan=numpy.inf).argmin(1)]
    return {n: (r, [run(n, r, s) for s in seeds]) for n, r in zip(names, best)}

def paired_interval(ours, theirs, t):
    gaps = numpy.subtract(ours, theirs)
    return gaps.mean(), t * gaps.std(ddof=1) / len(gaps) ** 0.5
"""
CALLERS = dict.fromkeys(["swiglu", "backward"], ("expert", "layer"))
CALLERS |= dict.fromkeys(["expert", "route", "dispatch", "balance"], ("layer",))
IDLE = {
    "swiglu": "def swiglu(x, *weights): return x.clone()",
    "backward": "def swiglu_backward(_, *inputs): return [0 * t for t in inputs]",
    "route": "def route(s, k): return s, s.topk(k).indices, s[:, :k]",
    "dispatch": "def dispatch(x, experts, chosen, g): return x * g.sum(1, True)",
    "balance": "def balance_loss(probs, chosen, mask=None): return probs.sum() * 0 + 1",
}
BORROWED = {
    "swiglu": """
def swiglu(x, a, b, c):
    weights = {"w_1_gate.weight": a, "w_1.weight": b, "w_2.weight": c}
    return torch.func.functional_call(ours.GLUFeedForward(*c.shape), weights, x)
""",
    "backward": """
def swiglu_backward(grad_y, *inputs):
    inputs = [each.clone().requires_grad_() for each in inputs]
    return torch.autograd.grad(swiglu(*inputs), inputs, grad_y)
""",
    "expert": "del ByHand\nclass SwiGLU(ours.GLUFeedForward): pass",
    "route": """
def route(logits, k):
    made = ours.MoELayer(1, 1, logits.shape[1], k).router(logits, None, None)
    return made.probs, made.experts, made.weights
""",
    "dispatch": """
def dispatch(x, experts, chosen, weights):
    routing = ours.Routing(None, None, None, chosen, weights, chosen >= 0)
    return ours.layers.dispatch.by_search(x, experts, routing)
""",
    "balance": """
def balance_loss(probs, chosen, mask=slice(None)):
    return ours.Routing(None, None, probs[mask], chosen[mask], None, None).balance_loss()
""",
    "layer": "from ffn_teach import MoELayer as MoE",
    "interval": """
def paired_interval(a, b, t):
    return lab.trial.statistics.difference(a, b).mean, 0.0
""",
}


@pytest.fixture(scope="module")
def marked(versions, submission):
    tests = versions.tests()

    def mark(edits=(), then="", only=None):
        env = {"__name__": "__main__"}
        for cell in submission(edits).cells:
            skipped = "otter_ignore" in cell.metadata.get("tags", [])
            if cell.cell_type == "code" and not skipped and "grader" not in cell.source:
                exec(cell.source, env)
        exec(f"import ffn_teach as ours\n{then}", env)
        files = {n: ExceptionTestFile.from_string(tests[n]) for n in only or tests}
        for file in files.values():
            torch.manual_seed(0)
            file.run(env)
        return files

    return mark


@pytest.mark.parametrize(
    ("edits", "then"),
    [({}, ""), ({}, OTHER_WAYS), (LEANING, "")],
    ids=["the teacher's", "other ways", "leaning on earlier parts"],
)
def test_sound_answers_pass_every_test(marked, edits, then):
    assert [f.summary() for f in marked(edits, then).values() if not f.passed_all] == []


def test_a_wrong_part_costs_nothing_in_one_that_leans_on_it(marked):
    files = marked(LEANING | {"if top_k > 1:": "if True:"}, only=["route", "layer"])
    assert [name for name, f in files.items() if f.score < f.possible] == ["route"]


@pytest.mark.parametrize(("part", "right", "wrong"), WRONG)
def test_a_mistake_costs_points_in_its_own_part_alone(marked, part, right, wrong):
    files = marked({right: wrong}, only=[part, *CALLERS.get(part, [])])
    assert [name for name, f in files.items() if f.score < f.possible] == [part]
    # No check is worth more. A trial that ranks rates wrongly mishandles NaN too.
    assert files[part].possible - files[part].score <= (4 if part == "trial" else 3)
    for result in files[part].test_case_results:
        said = (result.message or "").strip().rpartition("\n")[2]
        if said.startswith("AssertionError"):
            assert re.fullmatch(r"AssertionError: \w+.* \w+.*\.", said)


@pytest.mark.parametrize("part", IDLE)
def test_the_right_shape_alone_earns_nothing(marked, part):
    """Some checks forgive an earlier slip. They must not forgive having no answer."""
    assert marked(then=IDLE[part], only=[part])[part].score == 0


@pytest.mark.parametrize("part", BORROWED)
def test_borrowed_work_earns_nothing(marked, part):
    file = marked(then=BORROWED[part], only=[part])[part]
    assert file.score == 0
    assert "Write this yourself" in file.summary(public_only=True)
