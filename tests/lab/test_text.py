import math
import tracemalloc

import pytest
import torch

from ffn_teach.lab import TextTask, read_text, text

PARAGRAPHS = [f"Paragraph {n} says 前馈 and é,\n    on two lines." for n in range(40)]
CLEAN = "\n\n".join(PARAGRAPHS)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        "\n\n" + CLEAN.replace("\n\n", "\n \n\n\n") + "\n\n\n",
        CLEAN + "\n\n" + CLEAN,
    ],
)
def test_a_file_as_people_save_it_gives_the_same_task(tmp_path, saved):
    (tmp_path / "text.txt").write_bytes(saved.encode())
    assert TextTask.from_file(tmp_path / "text.txt").sha256 == TextTask(CLEAN).sha256


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_another_encoding_is_named(tmp_path, encoding):
    words = "café" if encoding == "latin-1" else "cafe"
    (tmp_path / "text.txt").write_bytes(words.encode(encoding))
    with pytest.raises(ValueError, match=r"text\.txt .* save it as UTF-8"):
        read_text(tmp_path / "text.txt")


def test_a_file_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_FILE_BYTES", 10)
    (tmp_path / "text.txt").write_text("x" * 11)
    with pytest.raises(ValueError, match="limit is 10"):
        read_text(tmp_path / "text.txt")


@pytest.mark.parametrize("short", ["", "notes.txt", "same\n\n" * 1000])
def test_too_short_a_text_is_refused(short):
    with pytest.raises(ValueError, match="needs 420"):
        TextTask(short)


def test_a_refusal_is_short_and_its_advice_fits(tmp_path):
    (file := tmp_path / "empty.txt").touch()
    with pytest.raises(ValueError, match=r"has 0 characters .* needs 420\.$"):
        TextTask.from_file(file)
    with pytest.raises(ValueError, match="For a file, use from_file"):
        TextTask(str(file))
    with pytest.raises(ValueError, match="decode bytes first") as raised:
        TextTask(b"x" * 2_000_000)
    assert len(str(raised.value)) < 200


@pytest.mark.parametrize("length", [420, 421, 499, 5000])
def test_splits_share_nothing_and_targets_are_the_next_character(length):
    task = TextTask("".join(chr(0x4E00 + n) for n in range(length)))
    train, validation = (set(split.tolist()) for split in task.splits.values())
    assert not train & validation
    assert len(train | validation) == length
    assert len(validation) == pytest.approx(length / 10, abs=10)
    inputs, targets = task.batch("validation", 50)
    assert inputs.shape == (50, 32)
    assert torch.equal(inputs[:, 1:], targets[:, :-1])
    assert set(targets.flatten().tolist()) <= validation


def test_encoding_round_trips_and_names_unknown_characters():
    task = TextTask(CLEAN)
    assert task.decode(task.encode("前馈 é\n")) == "前馈 é\n"
    with pytest.raises(ValueError, match="ü"):
        task.encode("ü")


def test_the_baseline_of_two_even_characters_is_one_bit():
    assert TextTask("ab" * 1000).baseline_loss() == pytest.approx(math.log(2))


def test_a_long_text_takes_a_few_times_its_size():
    long = "\n\n".join(f"Paragraph {n}. " + "Some words.\n" * 30 for n in range(3000))
    tracemalloc.start()  # it sees NumPy's memory and Python's
    try:
        task = TextTask(long)
        task.batch("train", 4), task.baseline_loss()
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 1.2 * len(long) and peak < 5 * len(long)
    assert task.splits["train"].dtype == torch.long


@pytest.mark.parametrize("count", [256, 257, 70_000])
def test_no_token_wraps_round_in_a_large_vocabulary(count):
    characters = "".join(chr(0x20000 + n) for n in range(count))
    task = TextTask(characters * 2)
    assert task.encode(characters).tolist() == list(range(count))
