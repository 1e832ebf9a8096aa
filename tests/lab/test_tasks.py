from functools import cache, partial

import pytest
import torch

import ffn_teach as ft
from ffn_teach import lab, probes
from ffn_teach.layers import collect_widths, preset, shared
from tests.helpers import assert_close

names, digits, words = map(
    cache, [lab.NamesTask, lab.DigitsTask, lab.PronunciationTask]
)
slow_words = pytest.param(words, marks=pytest.mark.slow)  # the dictionary loads slowly
every_task = pytest.mark.parametrize("task", [names, digits, slow_words])


@every_task
def test_no_held_out_input_is_trained_on(task):
    train, held_out = (
        {tuple(row) for row in inputs.flatten(1).tolist()}
        for inputs, _ in task().splits.values()
    )
    assert len(held_out) >= 500 and not train & held_out


@every_task
def test_a_short_run_beats_the_baselines(task):
    model = task().model(d_model=32, n_layers=1)
    settings = lab.TrainSettings(steps=150, warmup=10, learning_rate=0.01)
    lab.train(model, task(), settings, progress=False)
    assert lab.evaluate(model, task()) < task().baseline_loss() - 0.2
    assert task().accuracy(model) > task().baseline_accuracy()


def test_padding_changes_no_answer():
    model = names().model().eval()
    inputs = names().splits["train"][0]
    short = inputs[(inputs[:, 8:] == 0).all(dim=1)][:4]
    assert_close(model(short), model(short[:, :8]))


@pytest.mark.slow
def test_the_decoder_sees_the_source_but_not_its_own_future():
    model = words().model().eval()
    inputs, targets = words().batch("train", 4)
    changed = targets.clone()
    changed[:, 3:] = 5
    assert_close(model(inputs, changed)[:, :3], model(inputs, targets)[:, :3])
    assert not torch.allclose(model(inputs.roll(1, 0), targets), model(inputs, targets))


@pytest.mark.parametrize(
    ("task", "kind", "sizes", "dropout"),
    [
        ("classification", ft.PositionwiseFeedForward, (1024, 512), 0.3),
        ("translation", ft.GatedFeedForward, (2048, 512), 0.1),
        ("generation", ft.GPTFeedForward, (3072, 768), 0.1),
        ("vision", ft.PositionwiseFeedForward, (1536, 768), 0.0),
    ],
)
def test_presets(task, kind, sizes, dropout):
    usual, small = preset(task), preset(task, 16)
    assert (type(usual), usual.w_1.weight.shape, usual.dropout.p) == (
        kind,
        sizes,
        dropout,
    )
    assert small.w_1.weight.shape == (16 * sizes[0] // sizes[1], 16)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: preset("speech"), "task must be one of"),
        (lambda: preset("vision", 0), "d_model"),
        (lambda: shared(ft.SparseFFN, "w_1"), "a list of names"),
        (lambda: shared(ft.SparseFFN, ["w_3"])(4, 8), "w_3"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(("parts", "matrices"), [(None, 2), (["w_1"], 4), ([], 6)])
def test_shared_weights_count_once(parts, matrices):
    ffn = shared(partial(ft.PositionwiseFeedForward, bias=False), parts)
    model = lab.TinyTransformer(5, ffn, d_model=8, d_ff=16, n_layers=3)
    ffns = torch.nn.ModuleList(block.feed_forward.ffn for block in model.blocks)
    assert probes.count_parameters(ffns) == matrices * 8 * 16


def test_a_width_penalty_narrows_the_layer():
    task = lab.TextTask("the cat sat on the mat. " * 40, context=8)

    def mean_width(penalty):
        ffn = partial(ft.DynamicFFN, min_ff=2)
        model = lab.TinyTransformer(task.vocab_size, ffn, d_model=16, context=8, seed=0)
        settings = lab.TrainSettings(
            steps=40, warmup=0, learning_rate=0.02, width_weight=penalty
        )
        lab.train(model, task, settings, device="cpu", progress=False)
        with collect_widths(model) as widths:
            model(task.batch("validation", 4)[0])
        assert [width.shape for width in widths] == [(4, 8)] * 2
        return torch.stack(widths).mean()

    assert mean_width(0.01) < mean_width(0.0) / 2


def test_the_report_names_versions_and_no_path():
    report = lab.environment_report()
    assert torch.__version__ in report and ft.__version__ in report
    assert "/" not in report
