"""The atlas, and the study of what experts are used for."""

import numpy as np
import pytest
import torch

from ffn_teach import MoELayer
from ffn_teach.experiments import atlas, expert_use, load
from ffn_teach.experiments.expert_use import Reading
from ffn_teach.experiments.granite_experts import in_common
from ffn_teach.lab import TinyTransformer
from ffn_teach.probes import expert_load, find_ffns
from tests.experiments.test_recordings import redo
from tests.helpers import assert_close


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", ["Transformer base", "Granite-3.1-1B", "gpt-oss-120b"]
)
def test_the_atlas_is_counted_again(model):
    new, old = redo("atlas", {"model": model, "seed": 0})
    assert new == old | {"text_sha256": ""}


def test_the_atlas_agrees_with_exact_counts_and_with_model_sizes():
    counted = {run["model"]: run for run in load("atlas").runs}
    assert len(counted) >= 25
    assert all(
        facts["source"].startswith("https://") for facts in atlas.MODELS.values()
    )
    assert counted["BLOOM"]["parameters"] == 176_247_271_424  # from its model card
    oss = counted["gpt-oss-120b"]  # table 1 of its model card
    assert round(oss["in_ffns"] / 1e9, 2) == 114.71
    for run in load("model_sizes").runs:
        for key in ["parameters", "in_ffns", "d_model", "d_ff", "layers", "top_k"]:
            assert counted[run["model"]][key] == run[key]


def used_by(*choices, experts=4):
    chosen = torch.tensor(choices).reshape(len(choices), 1, -1)
    return torch.zeros(len(chosen), 1, experts).scatter(-1, chosen, 1.0)


def test_touched_counts_an_expert_once_and_only_whole_batches():
    used = used_by([0, 1], [1, 0], [0, 1], [2, 3], [0, 3])
    assert [expert_use.touched(used, batch) for batch in [1, 2, 4]] == [2, 3, 4]


def test_an_even_router_touches_what_the_formula_says():
    used = used_by(*torch.rand(4000, 16).topk(2).indices.tolist(), experts=16)
    assert_close(expert_use.touched(used, 8), 16 * (1 - (14 / 16) ** 8), 0.02)


def test_preference_is_the_share_of_choices_that_must_move():
    used = used_by([0, 1], [0, 1], [0, 2], [0, 2])
    for kinds, moved in [([0, 0, 3, 3], 0.25), ([0, 1, 0, 1], 0), ([0, 0, 0, 0], 0)]:
        assert expert_use.preference(used, torch.tensor(kinds)).item() == moved


def test_kinds_of_token():
    tokens = ["Un", "fair", " play", " 4", "2", "),", "\n  ", "中", "\ufffd"]
    assert expert_use.token_kinds(tokens).tolist() == [0, 1, 0, 2, 2, 3, 4, 0, 1]


def passages_routed_by(rule):
    tokens = [" a", "1"] * 16
    return [
        Reading(kind, tokens, used_by(*(rule(n, t) for t in range(32)), experts=8))
        for n, kind in enumerate(["prose"] * 4 + ["code"] * 4)
    ]


@pytest.mark.parametrize(
    ("rule", "beats_its_shuffles"),
    [
        (lambda passage, token: token % 2, {"token"}),
        (lambda passage, token: passage // 4, {"text"}),
        (
            lambda passage, token: passage,
            set(),
        ),  # each its own expert, whatever its kind
    ],
)
def test_only_a_planted_preference_beats_the_shuffles(rule, beats_its_shuffles):
    found = expert_use.study(passages_routed_by(rule))
    leads = {
        by: np.mean(true) - np.mean(found["shuffled"][by])
        for by, true in found["preference"].items()
    }
    assert {by for by, lead in leads.items() if lead > 0.05} == beats_its_shuffles


def test_partners_tell_the_token_from_the_text():
    by_token = in_common(passages_routed_by(lambda _, token: token % 2), 0)
    by_text = in_common(passages_routed_by(lambda passage, _: passage // 4), 0)
    assert by_token["common"] == [[1], [1], [0], [0]]
    assert by_text["common"] == [[1], [0], [1], [0]]


def test_read_holds_the_models_own_choices_and_refuses_a_dense_one():
    model, ids = TinyTransformer(9, MoELayer, d_ff=4), torch.randint(9, (1, 40))
    batches = ids.split(32, dim=1)
    reading = expert_use.read(model, find_ffns(model), batches, str, "any")
    loads = [each.counts.tolist() for each in expert_load(model, list(batches))]
    assert reading.used.sum(dim=0).tolist() == loads
    assert len(reading.tokens) == 40
    dense = TinyTransformer(9)
    with pytest.raises(ValueError, match="no mixture of experts"):
        expert_use.read(dense, find_ffns(dense), batches, str, "any")


def test_the_two_recordings_of_granite_saw_the_same_choices():
    (routing,), (experts,) = load("granite_routing").runs, load("granite_experts").runs
    tokens = np.array(routing["passage_tokens"])[:, None, None]
    assert tokens.sum() == routing["tokens"] > 5000
    assert_close(experts["passage_shares"], routing["passage_load"] / tokens, 0.005)


@pytest.mark.large_models
def test_granite_experts(hub):
    hub(load("granite_experts").settings["model"])
    some = [0, 1, 8, 9]
    new, old = redo("granite_experts", {"seed": 0}, passages=some, shuffles=1)
    for key in ["passage_shares", "passage_touched"]:
        assert_close(new[key], np.array(old[key])[some], 0.01)
