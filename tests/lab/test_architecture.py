import json

import pytest
import transformers

from ffn_teach.lab import load_architecture
from ffn_teach.probes import count_parameters, find_ffns
from tests.helpers import GPT2

TWO = {"model_type": "mixtral", "num_local_experts": 2, "num_hidden_layers": 1}


@pytest.mark.slow
def test_deepseek_v3_is_counted_from_its_config(tmp_path):
    transformers.DeepseekV3Config().save_pretrained(tmp_path)
    model = load_architecture(tmp_path / "config.json")
    assert all(parameter.is_meta for parameter in model.parameters())
    sites, total = find_ffns(model), count_parameters(model)
    active = total - sum(site.n_params - site.active_params for site in sites)
    assert (round(total / 1e9, 2), round(active / 1e9, 2)) == (671.03, 37.55)
    shapes = [(site.d_ff, site.num_experts, site.top_k) for site in sites]
    assert shapes == [(18432, 1, 1)] * 3 + [(2048, 256, 8)] * 58


@pytest.mark.parametrize(
    ("kind", "total", "share"),
    [
        ("gpt2", 124_439_808, 0.455),
        ("bert", 109_482_240, 0.518),
        ("t5", 60_506_624, 0.416),
    ],
)
def test_published_sizes_from_a_folder(tmp_path, kind, total, share):
    transformers.AutoConfig.for_model(kind).save_pretrained(tmp_path)
    model = load_architecture(str(tmp_path))
    assert count_parameters(model) == total
    assert round(sum(site.n_params for site in find_ffns(model)) / total, 3) == share


@pytest.mark.hub
def test_a_hub_name(hub):
    assert count_parameters(load_architecture(hub(GPT2))) == 124_439_808


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "not a valid JSON"),
        ({"hidden_size": 8}, "model_type"),
        ({"model_type": "unheard_of"}, "unheard_of"),
        ({"model_type": "llama", "hidden_size": "wide"}, "hidden_size"),
        ({"model_type": "llama", "intermediate_size": -1}, "negative"),
        ({"model_type": "llama", "num_hidden_layers": 10**5}, "from 1 to 1000"),
        ({"model_type": "qwen2", "num_hidden_layers": 10**9}, "from 1 to 1000"),
        (
            {"model_type": "llava", "text_config": {"num_hidden_layers": 10**9}},
            "to 1000",
        ),
        ({"model_type": "t5", "num_decoder_layers": 10**9}, "from 1 to 1000"),
        ({"model_type": "gpt2", "n_embd": 12 * 10**9}, "n_embd"),
        ({"model_type": "mixtral", "num_local_experts": 10**9}, "to 65536"),
        (TWO | {"num_experts_per_tok": 5}, "with 2 experts.*got 5"),
        (TWO | {"num_experts_per_tok": 0}, "with 2 experts.*got 0"),
        ("[1]", "a JSON object"),
    ],
)
def test_a_bad_config_names_its_cause(tmp_path, content, cause):
    file = tmp_path / "config.json"
    file.write_text(content if isinstance(content, str) else json.dumps(content))
    for source in [file, content] if isinstance(content, dict) else [file]:
        with pytest.raises(ValueError, match=cause):
            load_architecture(source)


def test_a_dictionary_of_fields_is_a_config_and_is_left_alone():
    fields = {"model_type": "gpt2", "n_layer": 1, "n_inner": 96}
    (site,) = find_ffns(load_architecture(fields))
    assert (site.d_model, site.d_ff) == (768, 96)
    assert fields == {"model_type": "gpt2", "n_layer": 1, "n_inner": 96}


def test_a_bad_source_names_its_cause(tmp_path):
    for source, cause in [(tmp_path / "absent", "no folder"), (3, "source must be")]:
        with pytest.raises(ValueError, match=cause):
            load_architecture(source)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_makes_no_difference(tmp_path, encoding):
    (tmp_path / "config.json").write_text(json.dumps(TWO), encoding=encoding)
    for source in [tmp_path, tmp_path / "config.json"]:
        assert load_architecture(source).config.num_local_experts == 2


def test_a_file_of_weights_is_refused_unread(tmp_path):
    with (tmp_path / "model.safetensors").open("wb") as file:
        file.truncate(20_000_000)
    with pytest.raises(ValueError, match=r"20,000,000 bytes.*config\.json"):
        load_architecture(tmp_path / "model.safetensors")


def test_a_config_with_an_infinite_number_opens(tmp_path):
    transformers.Mamba2Config(num_hidden_layers=1).save_pretrained(tmp_path)
    for source in [tmp_path, json.loads((tmp_path / "config.json").read_bytes())]:
        assert load_architecture(source).config.time_step_limit[1] == float("inf")


def test_a_class_label_is_not_taken_for_a_size():
    labels = [f"class_{n}" for n in range(1200)] + ["record_player"]
    fields = {"model_type": "vit", "num_hidden_layers": 1}
    fields["id2label"] = dict(enumerate(labels))
    fields["label2id"] = {label: n for n, label in enumerate(labels)}
    assert load_architecture(fields).config.num_labels == 1201


def test_a_speech_model_keeps_its_encoder_and_funnel_can_be_built():
    assert load_architecture({"model_type": "whisper"}).model.encoder
    assert type(load_architecture({"model_type": "funnel"})).__name__ == "FunnelModel"
