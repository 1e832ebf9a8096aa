import math
import re
import shutil

import pytest
import safetensors.torch
import tokenizers
import torch
import transformers
from torch import nn
from torch.nn import functional as F

from ffn_teach.lab import (
    TextTask,
    TinyTransformer,
    describe_architecture,
    load_architecture,
    load_pretrained,
    load_subject,
    subject,
    text,
)
from ffn_teach.probes import activation_stats
from ffn_teach.surgery import prune_model
from tests.helpers import FLAN_T5, T5, assert_close
from tests.probes.models import snapshot, tiny

# Random models cannot do their task, and say so.
pytestmark = pytest.mark.filterwarnings("ignore:.*cannot do that task")
TEXT = (
    "the cat sat on the mat\nand the dog sat on the cat " * 9 + "the cat sat"
)  # 120 words


@pytest.fixture(scope="module")
def tokenizer():
    words = ["[UNK]", "</s>", *sorted(set(TEXT.split()))]
    words += [f"<extra_id_{n}>" for n in range(10)]
    model = tokenizers.models.WordLevel({w: n for n, w in enumerate(words)}, "[UNK]")
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, unk_token="[UNK]"
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tokenizer):
    path = tmp_path_factory.mktemp("模型 folder")
    model = tiny("gpt2", transformers.AutoModelForCausalLM, n_positions=17)
    model.bfloat16().save_pretrained(path)
    tokenizer.save_pretrained(path)
    return path


def test_a_text_longer_than_the_context_is_measured_whole(folder, tokenizer):
    loaded = load_subject(str(folder), TEXT)
    assert loaded.model.dtype == torch.float32
    assert activation_stats(loaded.model, loaded.batches)[0].tokens == 120
    windows = torch.tensor([tokenizer.encode(TEXT)]).split(17, dim=1)
    assert windows[-1].shape == (1, 1)  # the last one predicts nothing
    losses = [loaded.model(ids, labels=ids).loss for ids in windows[:-1]]
    assert_close(loaded.cost(), torch.stack(losses).mean())
    assert loaded.top_k_cost(1.0) == loaded.cost() != loaded.top_k_cost(0.1)


def test_a_file_gives_the_same_result_as_its_text(folder, tmp_path):
    file = tmp_path / "notes"
    file.write_bytes(("\ufeff\n" + TEXT).replace("\n", "\r\n").encode())
    wanted = load_subject(folder, TEXT).cost()
    assert load_subject(folder, file).cost() == wanted
    assert load_subject(folder, str(file)).cost() == wanted


def test_our_small_model():
    task = TextTask(TEXT)
    model = TinyTransformer(task.vocab_size, d_model=8)
    before = snapshot(model)
    loaded = load_subject(model, "the cat sat on the mat\n", tokenizer=task.encode)
    ids = task.encode("the cat sat on the mat")
    assert_close(loaded.cost(), F.cross_entropy(model(ids[:-1]), ids[1:]))
    assert snapshot(model) == before


@pytest.mark.parametrize(
    ("family", "auto", "measure"),
    [
        ("bert", transformers.AutoModelForMaskedLM, subject.CHANGE),
        ("bert", transformers.AutoModel, subject.CHANGE),
        ("bert", transformers.AutoModelForCausalLM, subject.CHANGE),  # it looks ahead
        ("t5", transformers.AutoModel, subject.CHANGE),
        (
            "t5",
            transformers.AutoModelForSeq2SeqLM,
            subject.CHANGE,
        ),  # it is no good at gaps
        ("mixtral", transformers.AutoModelForCausalLM, subject.NEXT_TOKEN),
    ],
)
def test_each_kind_of_model_gets_a_measure(tokenizer, family, auto, measure):
    loaded = load_subject(tiny(family, auto), TEXT, tokenizer=tokenizer, context=50)
    assert loaded.measure == measure
    assert loaded.top_k_cost(1.0) == pytest.approx(loaded.cost(), rel=1e-5)
    assert loaded.top_k_cost(0.05) != pytest.approx(loaded.cost(), rel=1e-5)


def test_a_module_that_reads_vectors_or_images():
    layer = load_subject(nn.TransformerEncoderLayer(8, 2, 16), "前馈 <b>\n")
    assert "random vector" in layer.note
    assert layer.batches[0].shape == (512, 1, 8)
    images = load_subject(tiny("vit"), inputs={"pixel_values": torch.rand(2, 3, 8, 8)})
    for loaded in (layer, images):
        assert loaded.top_k_cost(1.0) == 0 < loaded.top_k_cost(0.1)


def test_bad_input_names_its_cause(folder, tmp_path, monkeypatch):
    tiny("gpt2").save_pretrained(tmp_path / "bare")
    (tmp_path / "empty").mkdir()
    monkeypatch.setattr(text, "MAX_CHARACTERS", 1000)
    for model, words, message in [
        (folder, "", "text is empty"),
        (folder, " \r\n ", "text is empty"),
        (folder, "the cat\n", "too short.*makes 2 tokens"),
        (folder, "cat " * 300, "at most 1,000"),
        ("", TEXT, "name is empty"),
        ("./nowhere", TEXT, "no folder"),
        ("not a valid name", TEXT, "could not load the model 'not a valid name'"),
        (tmp_path / "empty", TEXT, "could not load the model"),
        (tmp_path / "bare", TEXT, "found no tokenizer"),
        (nn.Linear(4, 4), TEXT, "Linear has no feed-forward network"),
        (TinyTransformer(9), TEXT, "pass tokenizer="),
        (tiny("vit"), TEXT, "Pass inputs="),
        (42, TEXT, "a name, a folder or a module"),
    ]:
        with pytest.raises(ValueError, match=message):
            load_subject(model, words)


@pytest.mark.parametrize(
    "path",
    [
        *[
            "missing.txt",
            "Chapter 1 notes.txt",
            "~/a b c",
            "C:\\a.txt",
            "notes",
            "讲义",
        ],
        *['"here.txt"', "here.txt ", "folder", "folder/" + "a long name " * 9],
        *[
            "我的讲义：第一章 前馈网络，最后的版本.txt",
            "data/2024/interviews/all_of_them/final",
        ],
    ],
)
def test_a_missing_file_is_not_read_as_a_text(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here.txt").write_text(TEXT)
    (tmp_path / "folder").mkdir()
    with pytest.raises(FileNotFoundError, match=r"no such file.*line break"):
        subject.given_text(path)
    assert subject.given_text(path + "\n") == path.strip()


@pytest.mark.parametrize(
    "pasted",
    [
        "前馈网络对每个词元单独计算，先把向量变宽，再把它变回原来的长度。" * 3,
        "フィードフォワード層は、各トークンを別々に処理します。",
        "โครงข่ายประมวลผลแต่ละโทเค็นแยกกัน",
        "Donaudampfschifffahrtsgesellschaft sucht Kapitäne und/oder Matrosen.",
    ],
)
def test_a_pasted_line_in_any_script_is_a_text(pasted):
    loaded = load_subject(
        TinyTransformer(256), pasted, tokenizer=lambda s: [*s.encode()]
    )
    assert sum(each.numel() for each in loaded.batches) == len(pasted.encode())


def test_the_note_says_what_was_read(folder, tmp_path):
    (file := tmp_path / "mine.txt").write_text(TEXT)
    assert f"from the file {file}" in load_subject(folder, str(file)).note
    assert "the text that begins 'cat cat" in load_subject(folder, "cat " * 20).note


def test_an_edit_is_chosen_on_one_half_and_scored_on_the_other(folder):
    seen, held_out = (whole := load_subject(folder, TEXT)).split()
    assert torch.cat(seen.batches + held_out.batches, 1).equal(
        torch.cat(whole.batches, 1)
    )
    before = held_out.cost()
    prune_model(whole.model, seen.batches, keep=0.1)
    assert held_out.cost() != before
    again = load_subject(whole.model, TEXT).split()[1]
    assert held_out.top_k_cost(0.01) == again.top_k_cost(0.01) != held_out.cost()
    with pytest.raises(ValueError, match="no earlier output"):
        held_out.by_output().cost()
    with pytest.raises(ValueError, match="two windows"):
        load_subject(folder, "cat " * 16).split()


def test_a_name_goes_to_the_device_and_a_module_stays(folder, device):
    loaded = load_subject(folder, TEXT, device=device)
    assert loaded.model.device.type == device.type
    assert_close(loaded.cost(), load_subject(folder, TEXT, device="cpu").cost(), 1e-4)
    assert load_subject(loaded.model.cpu(), TEXT).model.device.type == "cpu"
    with pytest.raises(ValueError, match="device must be"):
        load_subject(folder, TEXT, device="abacus")


def test_an_overflow_in_float16_is_refused_and_another_dtype_mends_it(folder, tmp_path):
    loud = load_subject(folder, TEXT)
    with torch.no_grad():
        for weight in loud.model.transformer.h[0].mlp.parameters():
            weight.normal_(std=500)
    loud.model.save_pretrained(tmp_path)
    options = dict(tokenizer=loud.tokenizer, device="cpu")
    with pytest.raises(ValueError, match=r"overflows in float16.*dtype=torch.bfloat16"):
        load_subject(tmp_path, TEXT, dtype=torch.float16, **options)
    loaded = load_subject(tmp_path, TEXT, dtype=torch.bfloat16, **options)
    assert loaded.model.dtype == torch.bfloat16 and math.isfinite(
        loaded.top_k_cost(0.5)
    )
    loaded.model.half()  # as if only a later window overflowed
    with pytest.raises(ValueError, match="overflows in float16"):
        loaded.top_k_cost(0.5)
    with pytest.raises(ValueError, match="dtype must be None or the module's own"):
        load_subject(loaded.model, TEXT, dtype=torch.float32, **options)


def test_a_folder_of_adapters_says_how_to_open_it(folder, tmp_path):
    peft = pytest.importorskip("peft")
    lora = peft.LoraConfig(
        target_modules=["c_fc"], fan_in_fan_out=True, init_lora_weights=False
    )
    adapted = peft.get_peft_model(load_pretrained(folder, "cpu"), lora).eval()
    adapted.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="PEFT's adapters") as refusal:
        load_subject(tmp_path, TEXT)
    advice = re.search(r"with (peft\..*\)), and", str(refusal.value))[1]
    opened = eval(advice, {"peft": peft, "load_pretrained": load_pretrained})
    costs = [load_subject(each, TEXT).cost() for each in [opened, adapted, folder]]
    assert costs[0] == pytest.approx(costs[1]) != costs[2]


def test_unknown_tokens_are_reported_or_refused(folder):
    assert "10.0% of them unknown" in load_subject(folder, "cat " * 18 + "猫 猫").note
    with pytest.raises(ValueError, match="50% of the text's tokens are unknown"):
        load_subject(folder, "cat 猫 " * 9)


def test_every_token_is_read_whatever_the_tokenizer_would_cut(tokenizer):
    cutting = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(
            tokenizer.backend_tokenizer.to_str()
        )
    )
    cutting.backend_tokenizer.enable_truncation(16)
    cutting.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "</s> $A </s>", special_tokens=[("</s>", 1)]
    )
    batches = load_subject(tiny("bert"), TEXT, tokenizer=cutting, context=16).batches
    assert all(ids[0, 0] == ids[0, -1] == 1 and ids.numel() <= 16 for ids in batches)
    assert torch.cat([ids[0, 1:-1] for ids in batches]).tolist() == tokenizer.encode(
        TEXT
    )

    model, by_byte = tiny("t5", vocab_size=384), transformers.ByT5Tokenizer()
    batches = load_subject(model, TEXT, tokenizer=by_byte, context=64).batches
    assert "".join(by_byte.decode(b["input_ids"][0, :-1]) for b in batches) == TEXT


def test_a_model_that_cannot_do_its_task_says_so(folder):
    loaded = load_subject(folder, TEXT)
    assert "a blind guess gets 3.9" in loaded.caveat
    with pytest.warns(UserWarning, match="cannot do that task"):
        loaded.top_k_cost(0.5)
    moved = loaded.by_output()
    assert moved.top_k_cost(1.0) == 0 < moved.top_k_cost(0.5) < moved.top_k_cost(0.05)

    loaded.model.lm_head = nn.Linear(16, 50)  # now it knows which words are in use
    nn.init.zeros_(loaded.model.lm_head.weight)
    loaded.model.lm_head.bias.data = 9.0 * (torch.arange(50) < 9)
    assert load_subject(loaded.model, TEXT).caveat == ""


def test_padding_does_not_count_as_output():
    model, ids = tiny("gpt2"), torch.randint(50, (1, 8))
    padded = {"input_ids": ids, "attention_mask": torch.arange(8)[None] < 3}
    a, b = (load_subject(model, inputs=each) for each in [padded, ids[:, :3]])
    assert_close(a.top_k_cost(0.1), b.top_k_cost(0.1))


def test_a_file_or_damaged_weights_name_their_cause(folder, tmp_path):
    with pytest.raises(ValueError, match=r"is a file.*load_architecture"):
        load_subject(str(folder / "config.json"), TEXT)
    weights = shutil.copytree(folder, tmp_path / "copy") / "model.safetensors"
    tensors = safetensors.torch.load(weights.read_bytes())
    del tensors["transformer.h.1.mlp.c_fc.weight"]
    for content, cause in [
        (weights.read_bytes()[:-99], "cut short"),
        (safetensors.torch.save(tensors), r"lacks 1 tensors, such as .*c_fc\.weight"),
    ]:
        weights.write_bytes(content)
        with pytest.raises(ValueError, match=f"{cause}.*load_architecture"):
            load_subject(weights.parent, TEXT)
    assert load_architecture(weights.parent).config.n_inner == 24


@pytest.mark.hub
def test_flan_t5_cannot_fill_gaps_so_its_output_is_measured(hub):
    loaded = load_subject(hub(FLAN_T5))
    assert (loaded.measure, loaded.caveat) == (subject.CHANGE, "")
    assert "hidden spans" in loaded.note
    assert loaded.cost() == 0 < loaded.top_k_cost(0.01)


@pytest.mark.hub
def test_t5s_hidden_spans_put_the_text_back_together(hub):
    loaded = load_subject(hub(T5), TEXT)
    assert loaded.measure == subject.SPANS
    (batch,) = loaded.batches
    shown, asked = batch["input_ids"][0].tolist(), batch["labels"][0, :-1].tolist()
    for sentinel in [token for token in asked if token >= 32000]:
        start, at = asked.index(sentinel) + 1, shown.index(sentinel)
        shown[at : at + 1] = asked[start : start + 3]
    assert shown == transformers.AutoTokenizer.from_pretrained(T5).encode(TEXT)


def test_a_limit_that_is_called_max_seq_len_holds(tokenizer):
    sizes = dict(vocab_size=50, d_model=16, n_heads=2, n_layers=1, max_seq_len=32)
    model = transformers.MptForCausalLM(transformers.MptConfig(**sizes))
    loaded = load_subject(model, TEXT, tokenizer=tokenizer.encode)
    assert "120 tokens, in windows of up to 32" in loaded.note


def test_a_misspelt_option_is_named_before_the_model_is_looked_for():
    with pytest.raises(ValueError, match=r"one of .*'context'.*'ignore', got 'contxt'"):
        load_subject("./nowhere", TEXT, contxt=64)
    with pytest.raises(ValueError, match=r"one of .*'ignore', got 'ignor'"):
        describe_architecture("./nowhere", ignor=[])
