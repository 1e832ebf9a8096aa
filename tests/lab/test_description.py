import json

import pytest

from ffn_teach.__main__ import main
from ffn_teach.lab import describe_architecture

SIZES = dict(hidden_size=32, intermediate_size=48, num_hidden_layers=2, vocab_size=100)
SIZES |= dict(num_attention_heads=4, num_key_value_heads=4, pad_token_id=0)
DEEPSEEK = SIZES | dict(model_type="deepseek_v3", first_k_dense_replace=1, n_group=4)
DEEPSEEK |= dict(moe_intermediate_size=20, n_routed_experts=12, n_shared_experts=2)
DEEPSEEK |= dict(num_experts_per_tok=3, topk_group=2)


def test_a_mixture_is_counted_as_by_hand(tmp_path):
    file = tmp_path / "config.json"
    file.write_text(json.dumps(DEEPSEEK))
    found, expert = describe_architecture(file), 3 * 32 * 20
    assert found.pop("parameters") - found.pop("active") == 9 * expert
    assert found == {
        "layers": 2,
        "moe_layers": 1,
        "d_model": 32,
        "d_ff": 20,
        "dense_d_ff": 48,
        "gated": True,
        "activation": "SiLU",
        "experts": 12,
        "top_k": 3,
        "shared": 2,
        "router": "sigmoid, bias, groups",
        "in_ffns": 3 * 32 * 48 + 14 * expert + 12 * 32,
        "in_experts": 12 * expert,
        "in_embeddings": 2 * 3200,
        "in_lookup": 3200,
        "in_towers": 0,
        "unread": [],
        "unknown_fields": [],
    }


@pytest.mark.parametrize(
    ("family", "fields", "expected"),
    [
        ("llama", {"tie_word_embeddings": True}, {"in_lookup": 0, "in_experts": 0}),
        ("llama", {"hidden_act": "gelu"}, {"activation": "GELU", "gated": True}),
        ("llama", {"hidden_act": "tanh"}, {"activation": "other", "router": ""}),
        ("nemotron", {}, {"activation": "ReLU²", "gated": False, "shared": 0}),
        ("mixtral", {}, {"router": "softmax", "experts": 8, "shared": 0}),
        ("mixtral", {"num_experts_per_tok": 8}, {"shared": 0, "gated": True}),
        ("gpt_oss", {"num_local_experts": 6}, {"activation": "clamped SiLU"}),
        ("deepseek_v3", DEEPSEEK | {"topk_group": 4}, {"router": "sigmoid, bias"}),
    ],
)
def test_each_column_follows_the_config(family, fields, expected):
    found = describe_architecture(SIZES | fields | {"model_type": family})
    assert {key: found[key] for key in expected} == expected


@pytest.fixture
def printed(tmp_path, capsys):
    def command(**fields):
        (tmp_path / "config.json").write_text(json.dumps(fields))
        main([str(tmp_path)])
        return capsys.readouterr().out

    return command


def test_a_model_with_no_ffn_gets_its_total(printed):
    fields = {"model_type": "mamba", "num_hidden_layers": 1}
    found = describe_architecture(fields)
    assert (
        found["d_ff"] is None and found.keys() == describe_architecture(DEEPSEEK).keys()
    )
    assert f"none\nparameters      {found['parameters']:,}\n" in printed(**fields)


def test_ffns_that_cannot_be_read_are_named_beside_the_total(printed):
    fields = {"model_type": "longcat_flash"}
    found, text = describe_architecture(fields), printed(**fields)
    assert (round(found["parameters"] / 1e9, 2), found["active"]) == (560.66, None)
    assert found["unread"] == [f"model.layers.{n}.mlp" for n in range(28)]
    assert "560,664,958,976" in text and "cannot be read: model.layers.0.mlp" in text
    assert "ignore" not in text and "FLOPs a token" not in text


def test_a_tower_is_named_and_left_out_of_the_language_model(printed):
    text = SIZES | {"model_type": "llama"}
    fields = dict(model_type="llava", text_config=text)
    fields["vision_config"] = dict(model_type="clip_vision_model", num_hidden_layers=3)
    whole, alone = describe_architecture(fields), describe_architecture(text)
    towers = whole["in_towers"]
    assert towers > 0
    assert whole == alone | {
        "in_towers": towers,
        "parameters": alone["parameters"] + towers,
    }
    assert "in model.vision_tower\n" in printed(**fields)
    assert "in model.multi_modal_projector\n" in printed(**fields)


def test_an_encoder_that_reads_text_is_no_tower():
    found = describe_architecture(
        dict(model_type="t5gemma", encoder=SIZES, decoder=SIZES)
    )
    assert (found["layers"], found["in_towers"]) == (4, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "layers", "active"),
    [("qwen4_moe", 40, 4.18), ("glm5_next", 45, 17.38), ("glm5_next_text", 45, 17.38)],
)
def test_the_language_model_of_one_that_also_sees(family, layers, active):
    found = describe_architecture({"model_type": family})
    assert (found["layers"], round(found["active"] / 1e9, 2)) == (layers, active)


def test_a_block_counts_each_time_that_it_runs(printed):
    sizes = dict(hidden_size=768, intermediate_size=3072, num_attention_heads=12)
    text = printed(model_type="albert", **sizes)
    block, ffn, others = 7_087_872, 4_722_432, 129 * 768 + 769 * 768 + 256
    assert f"{block:,} parameters, 12 times" in text
    assert f"{2 * (12 * block + others):,}, of which {24 * ffn:,} in FFNs" in text
    assert "run again" not in printed(**DEEPSEEK)


def test_a_misspelt_field_is_listed():
    found = describe_architecture(DEEPSEEK | {"n_routed_expert": 4})
    assert found["unknown_fields"] == ["n_routed_expert"]


def test_a_shared_expert_is_told_from_the_routed_ones_when_all_are_chosen():
    fields = dict(model_type="qwen2_moe", num_experts=2, num_experts_per_tok=2)
    fields |= dict(moe_intermediate_size=48, shared_expert_intermediate_size=48)
    found = describe_architecture(SIZES | fields)
    assert (found["shared"], found["in_experts"]) == (1, 18_432)


def test_the_command_sizes_a_model(tmp_path, capsys):
    (tmp_path / "config.json").write_text(json.dumps(DEEPSEEK | {"colour": "red"}))
    main([str(tmp_path)])
    printed, found = capsys.readouterr().out, describe_architecture(DEEPSEEK)
    used = 3 * 32 * 48 + 5 * 3 * 32 * 20 + 12 * 32
    for part in [
        "1 x gated, 32 -> 48 -> 32",
        "top-3 of 12 experts, each 32 -> 20 -> 32, and a shared expert 40 wide",
        f"{found['parameters']:,}",
        f"{found['active']:,} for a token, of which {used:,} in FFNs",
        f"{2 * (found['active'] - 3200):,}, of which {2 * used:,} in FFNs",
        f"{found['parameters'] * 2 / 1e6:.1f} MB at 16 bits",
        "unknown fields  colour",
        "cache",
    ]:
        assert part in printed


def test_the_command_alone_and_with_a_missing_file(capsys):
    main([])
    assert "torch" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="1"):
        main(["absent.json"])
    assert capsys.readouterr().err == "error: there is no such file: 'absent.json'\n"
