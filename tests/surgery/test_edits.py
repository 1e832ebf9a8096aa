import copy
import pickle
import sys
import threading
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import ffn_teach as ft
from ffn_teach.lab import TinyTransformer
from ffn_teach.layers import shared
from ffn_teach.probes import activation_stats, extract, find_ffns
from ffn_teach.probes.hooks import edit_dense
from ffn_teach.probes.state import first_tensor
from ffn_teach.surgery import (
    prune,
    prune_model,
    replace,
    to_transformers,
    upcycle,
    without,
)
from tests.helpers import assert_close
from tests.probes.families import FAMILIES, D, padded_batch, tiny
from tests.probes.models import snapshot

QUICK = ["GPT-2", "Llama", "T5", "BERT", "OPT", "Phi-3", "Mixtral"]
WOVEN = ["Gemma 4 MoE", "DeepSeek-V4"]
TOKENS = torch.arange(12).view(2, 6)
LAYERS = {
    "plain": lambda: ft.PositionwiseFeedForward(8, 12, activation="gelu"),
    "no bias": lambda: ft.PositionwiseFeedForward(8, 12, bias=False),
    "gpt": lambda: ft.GPTFeedForward(8, 12),
    "gated": lambda: ft.GatedFeedForward(8, 12),
    "glu": lambda: ft.GLUFeedForward(8, 12),
    "clamped": lambda: ft.ClampedGLUFeedForward(8, 12, limit=0.3),
    "bottleneck": lambda: ft.BottleneckFFN(8, 12, 5),
    "low rank": lambda: ft.LowRankFFN(8, 12, 3),
    "memory": lambda: ft.MemoryEnhancedFFN(8, 12, 4),
    "sequential": lambda: nn.Sequential(nn.Linear(8, 12), nn.SiLU(), nn.Linear(12, 8)),
}


def families(titles):
    slow = pytest.mark.slow
    return [t if t in QUICK else pytest.param(t, marks=slow) for t in titles]


def ready(title):
    """A model in eval mode, and a function that gives its output."""
    model = tiny(title).eval()
    batch, _ = padded_batch(model)
    return model, torch.no_grad()(lambda: first_tensor(model(**batch)))


def small(ffn=ft.GLUFeedForward, **options):
    return TinyTransformer(12, ffn, d_model=8, d_ff=12, n_heads=2, **options).eval()


def silent(d_model=D):
    layer = ft.PositionwiseFeedForward(d_model, 4, bias=False)
    nn.init.zeros_(layer.w_2.weight)
    return layer


def storage(module):
    return {p.untyped_storage().data_ptr() for p in module.parameters()}


def only(site, keep):
    """The reference for pruning: the site, with its other units held at zero."""
    mask = torch.zeros(site.d_ff).index_fill(0, torch.tensor(keep), 1)
    return edit_dense(site, lambda hidden: hidden * mask)


def differ(a, b):
    return (a - b).norm() > 1e-4 * b.norm()


@pytest.mark.parametrize("title", families(f.title for f in FAMILIES))
def test_every_family_can_lose_an_ffn_and_take_another(title):
    model, output = ready(title)
    before, sites = output(), find_ffns(model)
    for site in sites:
        with without(model, site):
            removed = output()
        assert differ(removed, before) or site.name.startswith(
            "head"
        )  # SigLIP's pooler
    assert torch.equal(output(), before)

    site = next((s for s in sites if s.kind == "moe"), sites[0])
    with without(model, site):
        removed = output()
    if title in WOVEN:
        with pytest.raises(ValueError, match="woven into its block"):
            replace(model, site, silent())
        assert torch.equal(output(), before)
        return
    replace(model, site, silent())
    assert_close(output(), removed)
    assert set(site.parameters).isdisjoint(model.parameters())
    assert sorted(s.d_ff for s in find_ffns(model)) == sorted(
        4 if s is site else s.d_ff for s in sites
    )


@pytest.mark.parametrize("title", families(f.title for f in FAMILIES if f.rebuilt))
def test_an_extracted_ffn_goes_back_in_and_changes_nothing(title):
    model, output = ready(title)
    before = output()
    for site in find_ffns(model):
        replace(model, site, extract(site))
    assert_close(output(), before, 1e-4)


@pytest.mark.parametrize("title", families([*QUICK[:-1], "Flan-T5", "BLOOM", "ALBERT"]))
def test_pruning_in_a_model_equals_silencing_and_upcycling_changes_nothing(title):
    model, output = ready(title)
    site, keep = find_ffns(model)[-1], [20, 3, 7, 11]
    with only(site, keep):
        wanted = output()
    assert differ(wanted, output())
    replace(model, site, prune(extract(site), keep))
    assert_close(output(), wanted, 1e-4)

    site = find_ffns(model)[-1]
    replace(model, site, upcycle(extract(site), 3, 1))
    assert_close(output(), wanted, 1e-4)
    assert [(s.d_ff, s.num_experts) for s in find_ffns(model)][-1] == (4, 3)


def test_a_fused_gate_and_up_matrix_is_pruned_in_both_halves():
    mlp, x, keep = tiny("Phi-3").layers[0].mlp, torch.randn(5, D), [1, 22, 9]
    gate, up = mlp.gate_up_proj(x).chunk(2, dim=-1)
    wanted = (F.silu(gate) * up)[:, keep] @ mlp.down_proj.weight[:, keep].T
    assert_close(prune(mlp, keep)(x), wanted)
    assert_close(upcycle(mlp, 4, 2)(x), mlp(x))


def test_berts_block_keeps_its_norm_and_can_train_be_probed_and_be_copied():
    model = tiny("BERT")
    norm, layer = model.encoder.layer[0].output.LayerNorm, ft.GLUFeedForward(D, 5)
    replace(model, find_ffns(model)[0], layer)
    assert norm in set(model.modules())
    checkpoint(model, TOKENS, use_reentrant=False)[0][..., 0].sum().backward()
    assert all(p.grad.any() for p in layer.parameters())
    assert activation_stats(model, TOKENS)[0].counts.shape == (5,)
    for twin in [
        copy.deepcopy(model.eval()),
        pickle.loads(pickle.dumps(model.encoder)),
    ]:
        x = torch.randn(2, 3, D)
        assert_close(getattr(twin, "encoder", twin)(x)[0], model.encoder(x)[0])


def test_two_threads_in_one_block_each_get_their_own_output():
    block = nn.TransformerEncoderLayer(8, 2, 12).eval()
    replace(block, find_ffns(block)[0], ft.GLUFeedForward(8, 5))
    xs, got, both_inside = torch.randn(2, 3, 1, 8), {}, threading.Barrier(2)
    wanted = [block(x) for x in xs]
    block.dropout.register_forward_hook(lambda *_: (both_inside.wait(10), None)[1])
    threads = [
        threading.Thread(target=lambda n=n: got.update({n: block(xs[n])}))
        for n in (0, 1)
    ]
    for step in ["start", "join"]:
        for thread in threads:
            getattr(thread, step)()
    assert torch.equal(got[0], wanted[0]) and torch.equal(got[1], wanted[1])


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("which", [0, 1])
@torch.no_grad()
def test_torchs_fast_paths_do_not_skip_an_edit(which):
    block = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True)
    model, x = nn.TransformerEncoder(block, 2).eval(), torch.randn(2, 5, 8)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    site, before = find_ffns(model)[which], model(x, src_key_padding_mask=padding)
    with without(model, site):
        removed = model(x, src_key_padding_mask=padding)[~padding]
    assert differ(removed, before[~padding])
    replace(model, site, silent(8))
    assert_close(model(x, src_key_padding_mask=padding)[~padding], removed)


class Wrapped(nn.Module):
    """A reader's FFN, with its norm and residual inside, and no activation module."""

    def __init__(self):
        super().__init__()
        self.norm, self.a, self.b = nn.LayerNorm(8), nn.Linear(8, 20), nn.Linear(20, 8)

    def forward(self, x):
        return x + self.b(F.gelu(self.a(self.norm(x))))


def test_a_norm_and_a_residual_inside_the_module_stay():
    model, layer = nn.ModuleDict({"mlp": Wrapped()}), ft.GLUFeedForward(8, 5)
    x, site = torch.randn(3, 8), find_ffns(model)[0]
    with without(model, site):
        assert torch.equal(model.mlp(x), x)
    replace(model, site, layer)
    assert_close(model.mlp(x), x + layer(F.layer_norm(x, [8])))


def test_a_block_that_reads_its_maps_weights_is_refused():
    class Reads(Wrapped):
        def forward(self, x):
            return super().forward(x.to(self.a.weight.dtype))

    model = nn.Sequential(Reads())
    with pytest.raises(ValueError, match="does more with its linear maps"):
        replace(model, find_ffns(model)[0], silent(8))


class Beside(Wrapped):
    """An adapter that reads the token, and goes round both maps."""

    def __init__(self):
        super().__init__()
        self.adapter = nn.Parameter(torch.randn(8, 8))

    def forward(self, x):
        return self.b(F.gelu(self.a(x))) + x @ self.adapter


@pytest.mark.parametrize("edit", [without, partial(replace, layer=silent(8))])
def test_an_ffn_that_would_still_write_is_refused(edit):
    model = nn.ModuleDict({"mlp": Beside()})
    with pytest.raises(ValueError, match="also writes through adapter"):
        edit(model, find_ffns(model)[0])


class Adapted(nn.Module):
    def __init__(self, linear):
        super().__init__()
        self.linear = linear
        self.a = nn.Parameter(torch.randn(linear.in_features, 2))
        self.b = nn.Parameter(torch.randn(2, linear.out_features))

    def forward(self, x):
        return self.linear(x) + x @ self.a @ self.b


@pytest.mark.parametrize("title", ["Llama", "BERT"])
def test_an_edit_takes_a_hand_written_adapter_with_its_map(title):
    model, output = ready(title)
    site = find_ffns(model)[0]
    with without(model, site):
        wanted = output()
    for path in site.maps.paths:
        site.module.set_submodule(path, Adapted(site.module.get_submodule(path)))
    with pytest.raises(ValueError, match="out of date"):
        without(model, site)
    site = find_ffns(model)[0]
    with without(model, site):
        assert_close(output(), wanted)
    with pytest.raises(ValueError, match="not a plain linear map"):
        prune_model(model, TOKENS)
    replace(model, site, silent())
    assert_close(output(), wanted)


def test_a_router_may_not_silently_leave_transformers_balance_loss():
    model = tiny("Mixtral", output_router_logits=True)
    site = find_ffns(model)[0]
    with pytest.raises(ValueError, match="output_router_logits"):
        replace(model, site, extract(site))


@pytest.mark.parametrize("name", LAYERS)
def test_each_of_our_layers_can_be_replaced(name):
    model, layer = nn.ModuleDict({"mlp": LAYERS[name]()}), silent(8)
    replace(model, find_ffns(model)[0], layer)
    assert model.mlp is layer


def test_a_shared_ffn_is_replaced_in_every_block():
    model, layer = small(shared(ft.GLUFeedForward)), silent(8)
    (site,) = find_ffns(model)
    replace(model, site, layer)
    assert all(block.feed_forward.ffn is layer for block in model.blocks)


def test_maps_that_blocks_share_are_replaced_in_each():
    first, second = (nn.TransformerEncoderLayer(8, 2, 12) for _ in "ab")
    second.linear1, second.linear2 = first.linear1, first.linear2
    model, x = nn.Sequential(first, second).eval(), torch.randn(3, 2, 8)
    (site,) = find_ffns(model)
    with without(model, site):
        removed = model(x)
    replace(model, site, silent(8))
    assert_close(model(x), removed)


def test_a_mask_still_reaches_an_moe_and_does_not_trouble_a_dense_layer():
    model = ft.FFNSublayer(ft.MoELayer(8, 12, 4), 8).eval()
    x, mask = torch.randn(3, 8), torch.tensor([True, False, True])
    replace(model, find_ffns(model)[0], ft.MoELayer(8, 5, 2, 1))
    assert torch.equal(model(x, mask)[1], x[1])
    replace(model, find_ffns(model)[0], silent(8))
    assert torch.equal(model(x, mask=mask), x)


@pytest.mark.parametrize("title", ["GPT-2", "BERT"])
def test_putting_a_layer_back_leaves_nothing_behind(title):
    model, dense, moe = tiny(title), silent(), ft.MoELayer(D, 4)
    replace(model, find_ffns(model)[0], dense)
    before = repr(model)
    for old, new in [(dense, moe), (moe, dense), (dense, dense)]:
        replace(model, find_ffns(old)[0], new)
    assert repr(model) == before


def test_a_layer_may_wrap_the_old_one():
    model = small()
    site, before = find_ffns(model)[0], model(TOKENS)
    replace(model, site, nn.Sequential(site.module, nn.Identity()))
    assert torch.equal(model(TOKENS), before)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("title", ["Llama", "BERT"])
def test_the_new_layer_takes_the_device_dtype_and_mode(device, title, training):
    model = tiny(title).to(device, torch.bfloat16).train(training)
    layer = ft.MoELayer(D, 4, 2, bias_balancing=True).train(not training)
    replace(model, find_ffns(model)[0], layer)
    assert {(p.device.type, p.dtype) for p in model.parameters()} == {
        (device.type, torch.bfloat16)
    }
    assert {module.training for module in model.modules()} == {training}
    assert layer.balance_bias.dtype == torch.float32
    assert model(TOKENS.to(device))[0].dtype == torch.bfloat16


def test_t5_in_float16_keeps_its_wide_output_matrix():
    model = tiny("Flan-T5").eval().half()
    for site in find_ffns(model):
        site.module.wo.float()
    find_ffns(model)[0].module.wo.weight.data *= 2e5
    batch, _ = padded_batch(model)
    before = model(**batch)[0]
    for site in find_ffns(model):
        replace(model, site, extract(site))
    assert before.isfinite().all()
    assert_close(model(**batch)[0], before, 0.02)
    stock = to_transformers(model)
    assert_close(stock(**batch)[0], before, 1e-3)


def test_one_replacement_takes_no_more_steps_in_a_deeper_model():
    def steps(depth):
        model, calls = small(n_layers=depth), []
        site, layer = find_ffns(model)[-1], silent(8)
        sys.setprofile(lambda *_: calls.append(1))
        try:
            replace(model, site, layer)
        finally:
            sys.setprofile(None)
        return len(calls)

    assert steps(2) * 1.05 > steps(60)


def test_a_model_without_weights_can_be_edited_and_counted():
    with torch.device("meta"):
        model = small()
    site = find_ffns(model)[0]
    with pytest.raises(ValueError, match="meta device"):
        replace(model, site, silent(8))
    replace(model, site, upcycle(prune(site.module, range(6)), 4, 1))
    assert find_ffns(model)[0].n_params == 4 * 3 * 8 * 6 + 4 * 8


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda _: ft.GLUFeedForward, "a module instance"),
        (lambda _: ft.GLUFeedForward(9, 12).double(), r"map \(\.\.\., 8\).*raised"),
        (lambda _: nn.Linear(8, 9).double(), r"returned \(2, 3, 9\)"),
        (lambda _: nn.GRU(8, 8), "returned <class 'tuple'>"),
        (lambda _: ft.GLUFeedForward(8, 12).to("meta"), "layer is on the meta"),
        (lambda model: model.blocks[0], "holds the block"),
    ],
)
def test_a_bad_layer_is_refused_before_any_change(make, message):
    model = small()
    site, layer = find_ffns(model)[0], make(model)
    dtypes = (
        [p.dtype for p in layer.parameters()] if isinstance(layer, nn.Module) else []
    )
    before = snapshot(model)
    with pytest.raises(ValueError, match=message):
        replace(model, site, layer)
    assert snapshot(model) == before
    assert not dtypes or dtypes == [p.dtype for p in layer.parameters()]


@pytest.mark.parametrize("edit", [without, partial(replace, layer=silent())])
@pytest.mark.parametrize("title", ["Llama", "BERT"])
def test_a_stale_or_foreign_site_is_refused(title, edit):
    model = tiny(title)
    first, second = find_ffns(model)
    with pytest.raises(ValueError, match="another model"):
        edit(copy.deepcopy(model), first)
    replace(model, first, silent())
    with pytest.raises(ValueError, match=r"Call find_ffns\(model\) again"):
        edit(model, first)
    for wrong in [[second], second.name, 0]:
        with pytest.raises(ValueError, match="site must be one site"):
            edit(model, wrong)
    with pytest.raises(ValueError, match="model must be"):
        edit("gpt2", second)


def test_a_bare_layer_has_no_place_for_another():
    layer = silent()
    with pytest.raises(ValueError, match="Use the new layer itself"):
        replace(layer, find_ffns(layer)[0], silent())


def test_without_nests_and_restores_after_an_error():
    model = small(ft.PositionwiseFeedForward)
    (first, second), whole = find_ffns(model), model(TOKENS)
    before, change = snapshot(model), without(model, first)
    with change:
        one = model(TOKENS)
        with pytest.raises(KeyError), without(model, second), change:
            x = torch.ones(8)  # the bias goes too
            assert torch.equal(model.blocks[1].feed_forward(x), x)
            assert differ(model(TOKENS), one)
            raise KeyError
        assert torch.equal(model(TOKENS), one)
    assert differ(one, whole) and torch.equal(model(TOKENS), whole)
    assert snapshot(model) == before


def test_without_warns_if_its_with_never_comes():
    model = small()
    with pytest.warns(UserWarning, match="with without"):
        without(model, find_ffns(model)[0])


@pytest.mark.slow
def test_a_compiled_model_sees_both_edits():
    model = torch.compile(small(), backend="eager")
    before, site = model(TOKENS), find_ffns(model)[0]
    with without(model, site):
        removed = model(TOKENS)
    replace(model, site, silent(8))
    assert differ(removed, before)
    assert_close(model(TOKENS), removed)


@pytest.mark.parametrize("name", LAYERS)
def test_a_pruned_layer_equals_the_old_with_units_silenced(name):
    layer, x, keep = LAYERS[name]().eval(), torch.randn(2, 5, 8), [9, 0, 4]
    before, new = snapshot(layer), prune(layer, keep)
    assert snapshot(layer) == before
    with only(find_ffns(layer)[0], keep):
        assert_close(new(x), layer(x))
    assert find_ffns(new)[0].d_ff == 3
    assert_close(prune(layer, range(12))(x), layer(x))
    assert type(new) is type(layer) or name == "sequential"


def test_pruning_keeps_the_order_a_sparse_layers_k_and_what_was_frozen():
    layer = ft.SparseFFN(8, 12, sparsity=0.75)
    layer.w_1.requires_grad_(False)
    new = prune(layer, [7, 2, 5, 0, 11])
    assert torch.equal(new.w_1.weight, layer.w_1.weight[[7, 2, 5, 0, 11]])
    assert (layer.k, new.k, prune(layer, [1, 2]).k) == (3, 3, 2)
    assert [p.requires_grad for p in new.parameters()] == [False, False, True, True]


def test_an_moe_loses_the_same_units_of_each_routed_expert():
    x = torch.randn(6, 8)
    for dense in [LAYERS["glu"](), LAYERS["sequential"]()]:
        assert_close(prune(upcycle(dense, 3, 2), [1, 5])(x), prune(dense, [1, 5])(x))
    one = prune(ft.MoELayer(8, 12, 3, expert=shared(ft.GLUFeedForward)), [1, 5])
    assert one.experts[0] is one.experts[2] and one.experts[0].w_2.in_features == 2
    new = prune(ft.MoELayer(8, 12, 3, shared_d_ff=7), [1, 11])
    assert (new.d_ff, new.shared_expert.w_2.in_features) == (2, 7)


@pytest.mark.parametrize(
    "keep",
    [
        (1, 3),
        {1, 3},
        range(1, 4, 2),
        np.array([1, 3], dtype=np.uint8),
        torch.tensor([1, 3], dtype=torch.uint8),  # as an index, this would be a mask
        [torch.tensor(1), np.int64(3)],
        iter([1, 3]),
    ],
)
def test_keep_may_be_any_collection_of_integers(keep):
    layer = ft.GLUFeedForward(8, 12)
    assert torch.equal(prune(layer, keep).w_2.weight, layer.w_2.weight[:, [1, 3]])


@pytest.mark.parametrize(
    ("keep", "message"),
    [
        ([], "at least one"),
        (torch.tensor([], dtype=torch.long), "at least one"),
        ([1, 2, 1], "1 more than once"),
        ([0, 12], "from 0 to 11, got 12"),
        ([-1], "got -1"),
        (range(10**12), "got 12"),
        ([True, False], "nonzero"),
        (torch.ones(12, dtype=torch.bool), "nonzero"),
        (np.ones(12, dtype=bool), "nonzero"),
        (torch.tensor([1.0]), "got 1.0"),
        (torch.tensor([[1], [2]]), r"got \[1\]"),
        *[(wrong, "a list of unit") for wrong in [6, 0.5, "12", None, torch.tensor(3)]],
    ],
)
def test_a_bad_keep_is_refused(keep, message):
    with pytest.raises(ValueError, match=f"keep must .*{message}"):
        prune(ft.GLUFeedForward(8, 12), keep)


def test_layers_whose_units_cannot_be_cut_are_refused():
    with pytest.raises(ValueError, match="by position"):
        prune(ft.DynamicFFN(8, 12, 2), [0])
    with pytest.raises(ValueError, match="cannot be pruned"):
        prune(ft.PositionwiseFeedForward(8, 12, activation=nn.PReLU(12)), [0])


@pytest.mark.parametrize("edit", [lambda f: prune(f, [0]), lambda f: upcycle(f, 2, 1)])
def test_what_is_not_one_bare_ffn_is_refused(edit):
    model = small()
    sublayer = model.blocks[0].feed_forward
    for wrong in [model, sublayer, Wrapped(), find_ffns(model)[0], nn.Linear(8, 8)]:
        with pytest.raises(ValueError, match=r"such as extract\(site\)"):
            edit(wrong)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "edit", [lambda f: prune(f, range(12)), lambda f: upcycle(f, 3, 1)]
)
@pytest.mark.parametrize("name", LAYERS)
def test_a_new_layer_keeps_device_dtype_and_mode_and_shares_nothing(
    device, name, edit, training
):
    layer = LAYERS[name]().to(device, torch.bfloat16).train(training)
    new = edit(layer)
    kinds = {(p.device.type, p.dtype) for p in new.parameters()}
    assert kinds == {(device.type, torch.bfloat16)}
    assert {module.training for module in new.modules()} == {training}
    assert storage(new).isdisjoint(storage(layer))
    assert len(storage(new)) == len([*new.parameters()])


@pytest.mark.parametrize(("experts", "top_k"), [(1, 1), (4, 1), (4, 2), (3, 3)])
@pytest.mark.parametrize("name", LAYERS)
def test_an_upcycled_layer_starts_equal(name, experts, top_k):
    layer, x = LAYERS[name]().eval(), 10 * torch.randn(4, 16, 8)
    moe = upcycle(layer, experts, top_k)
    assert (len(moe.experts), moe.top_k) == (experts, top_k)
    assert_close(moe(x), layer(x))
    assert moe.route(x).load().all()


def test_the_top_1_weight_is_one_and_its_gradient_is_that_of_log_p():
    moe = upcycle(ft.GLUFeedForward(8, 12), 2, 1)
    logits = torch.tensor([[np.log(3), 0.0]], requires_grad=True)
    weight = moe.router(logits, None, torch.arange(1)).weights
    weight.sum().backward()
    assert weight.item() == 1
    assert_close(logits.grad, [[0.25, -0.25]])


@pytest.mark.parametrize("top_k", [1, 2])
def test_the_task_alone_trains_the_router_and_the_experts_part(top_k):
    moe, x = upcycle(ft.GLUFeedForward(8, 12), 4, top_k), torch.randn(64, 8)
    gate, optimiser = moe.gate.weight.clone(), torch.optim.SGD(moe.parameters(), 0.5)
    for _ in range(5):
        optimiser.zero_grad()
        F.mse_loss(moe(x), x.sin()).backward()
        optimiser.step()
    assert differ(moe.gate.weight, gate)
    assert differ(moe.experts[0].w_2.weight, moe.experts[1].w_2.weight)


@pytest.mark.parametrize(
    ("experts", "top_k", "name"),
    [(0, 1, "num_experts"), (2.0, 1, "num_experts"), (10**6, 1, "num_experts")]
    + [(4, wrong, "top_k") for wrong in [0, 5, True, None]],
)
def test_bad_numbers_of_experts_are_refused(experts, top_k, name):
    with pytest.raises(ValueError, match=f"{name} must be"):
        upcycle(ft.GLUFeedForward(8, 12), experts, top_k)


def test_an_moe_is_not_upcycled_again():
    with pytest.raises(ValueError, match="a dense FFN"):
        upcycle(ft.MoELayer(8, 12), 2, 1)
