import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

from ffn_teach.experiments import __main__ as command
from ffn_teach.experiments import difference, gating, load
from ffn_teach.experiments.__main__ import main
from ffn_teach.experiments.support import runner
from ffn_teach.lab.trial import observer


@pytest.fixture
def quick(monkeypatch, tmp_path):
    """The gating experiment, cut down to four runs of two steps, in an empty folder."""
    small = {
        "train": {"steps": 2, "batch_size": 2},
        "tuning": {"rates": [0.01]},
        "seeds": [0, 1],
        "grid": {"variant": ["GLU", "ReLU"]},
    }
    small |= {"final_examples": 4, "watch_examples": 4}
    monkeypatch.setattr(gating, "SETTINGS", gating.SETTINGS | small)
    monkeypatch.setattr(gating, "LARGE", {"seeds": [7]})
    monkeypatch.chdir(tmp_path)


@pytest.mark.extra
def test_the_command_writes_the_same_recording_with_any_workers(quick, capsys):
    for workers in "12":
        out = f"{workers}.json"
        main(["gating", "--device", "cpu", "--workers", workers, "--out", out])
    assert "4/4" in capsys.readouterr().out
    one, two = load("1.json"), load("2.json")
    assert one.values("loss") == pytest.approx(two.values("loss"), rel=1e-4)
    assert [run["d_ff"] for run in one.runs] == [171, 171, 256, 256]
    assert one.values("seed", variant="GLU").tolist() == [0, 1]
    assert {"python", "torch", "ffn_teach"} <= one.versions.keys()
    assert len(one.text_sha256) == 64


def test_only_a_flag_replaces_the_shipped_recording(quick, tmp_path, monkeypatch):
    (shipped := tmp_path / "shipped").mkdir()
    monkeypatch.setattr(command, "FOLDER", shipped)
    main(["gating", "--workers", "1"])
    main(["gating", "--workers", "1", "--large"])
    assert sorted(os.listdir()) == ["gating-large.json", "gating.json", "shipped"]
    assert load("gating-large.json").settings["seeds"] == [7]
    monkeypatch.chdir(shipped)
    with pytest.raises(SystemExit):
        main(["gating", "--workers", "1"])
    assert os.listdir() == []
    main(["gating", "--workers", "1", "--replace"])
    assert os.listdir() == ["gating.json"]


@pytest.mark.parametrize("trouble", [KeyboardInterrupt, OSError("the disk is full")])
def test_a_failed_write_loses_neither_the_old_file_nor_the_runs(
    quick, monkeypatch, capsys, trouble
):
    load("model_sizes").save("old.json")
    write = Path.write_text

    def fail(path, text, **options):
        if path.name.startswith(".old.json"):
            write(path, text[:100], **options)
            raise trouble
        write(path, text, **options)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "write_text", fail)
        main(["gating", "--workers", "1", "--out", "old.json"])
    assert load("old.json") == load("model_sizes")
    assert sorted(os.listdir()) == [".old.json.runs", "old.json"]

    advice = capsys.readouterr().err.split()[-2:]
    assert advice == ["--keep-in", ".old.json.runs"]
    trained, train = [], observer.train
    monkeypatch.setattr(
        observer, "train", lambda *a, **k: trained.append(1) or train(*a, **k)
    )
    main(["gating", "--workers", "1", "--out", "new.json", *advice])
    main(["gating", "--workers", "1", "--out", "old.json"])
    assert load("old.json") == load("new.json")
    assert len(trained) == 4  # each time, one check of each variant
    assert sorted(os.listdir()) == ["new.json", "old.json"]


@pytest.mark.extra
@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_workers_end_when_the_command_is_killed(tmp_path):
    words = ["-m", "ffn_teach.experiments", "gating", "--device=cpu", "--workers=2"]
    parent = subprocess.Popen([sys.executable, *words], cwd=tmp_path)
    workers = []
    try:
        while sum("LokyProcess" in str(each.cmdline()) for each in workers) < 2:
            assert parent.poll() is None
            time.sleep(0.2)
            workers = psutil.Process(parent.pid).children()
        time.sleep(1)
    finally:
        parent.send_signal(signal.SIGKILL)
        parent.wait()

    def alive():
        for each in workers:
            try:
                if each.status() != psutil.STATUS_ZOMBIE:
                    yield each
            except psutil.NoSuchProcess:
                continue

    deadline = time.monotonic() + 120
    while any(alive()) and time.monotonic() < deadline:
        time.sleep(0.2)
    assert [each.kill() for each in alive()] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gatin"], "invalid choice"),
        (["gating", "--out", "no/such/folder.json"], "--out must be"),
        (["gating", "--device", "abacus"], "device must be"),
        (["gating", "--workers", "0"], "workers must be"),
        (["gating", "--large", "--replace"], "for the usual size"),
        (["gating", "--replace", "--out", "a.json"], "not allowed with"),
    ],
)
def test_bad_arguments_fail_before_any_run(arguments, message, capsys, monkeypatch):
    monkeypatch.setattr(runner, "all_runs", None)
    with pytest.raises(SystemExit):
        main(arguments)
    assert message in capsys.readouterr().err


def test_loading_names_what_is_wrong(tmp_path):
    file = tmp_path / "mine.json"
    for content, message in [
        (json.dumps({"format": 2}), "has format 2.*upgrade"),
        ('{"format": 1, "runs": [', "not a whole recording"),
        ("[1]", "not a whole recording"),
    ]:
        file.write_text(content)
        with pytest.raises(ValueError, match=message):
            load(file)
    with pytest.raises(ValueError, match=r"there are: .*gating"):
        load("gatin")
    with pytest.raises(ValueError, match="no variant='Relu'"):
        load("gating").values("loss", variant="Relu")


def test_a_recording_saved_on_windows_opens(tmp_path):
    recording, file = replace(load("gating"), name="门控"), tmp_path / "mine.json"
    recording.save(file)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert load(file) == recording


def test_a_path_may_be_a_string_in_any_letter_case(tmp_path):
    load("sweep_bias").save(str(tmp_path / "A.JSON"))
    assert load(str(tmp_path / "A.JSON")) == load("sweep_bias")


def test_runs_pair_up_by_seed_in_any_order():
    recording = load("gating")
    shuffled = replace(recording, runs=sorted(recording.runs, key=lambda r: r["loss"]))
    assert shuffled.values("loss").tolist() == [run["loss"] for run in recording.runs]


def test_the_tuning_of_one_case_is_by_rate():
    tuning = load("gating").tuning(variant="GLU")
    run = load("gating").select(variant="GLU")[0]
    assert list(tuning) == run["tuning_rates"]
    assert [row.tolist() for row in tuning.values()] == run["tuning_losses"]
    with pytest.raises(ValueError, match=r"give \['variant'\] too"):
        load("gating").tuning()


def test_the_search_of_one_case_is_by_rate_and_scale():
    recording = load("gating")
    for variant in set(gating.VARIANTS) - {"no activation"}:
        tried = recording.search(variant=variant)
        run = recording.select(variant=variant)[0]
        rate, scale = min(tried, key=lambda setting: tried[setting].mean())
        assert (rate, scale) == (run["learning_rate"], run["scale"])
        assert {(rate, scale * 2.5), (rate, scale / 2.5)} <= tried.keys()
    assert {scale for _, scale in recording.search(variant="no activation")} == {1}


def test_a_diverged_run_is_saved_and_loses(quick):
    gating.SETTINGS["tuning"] = {"rates": [1e30]}
    main(["gating", "--workers", "1"])
    recording = load("gating.json")
    assert np.isposinf(recording.values("loss")).all()
    with pytest.raises(ValueError, match="a run that diverged"):
        recording.values("curve")


def test_difference_is_a_paired_t_interval():
    gap = difference([11, 22, 33, 44, 55], [10, 20, 30, 40, 50])
    assert (gap.mean, gap.verdict) == (3, "higher")
    assert gap.margin == pytest.approx(1.963, abs=0.001)  # 2.776 * 1.5811 / sqrt(5)
    assert difference([1, 2, 3], [2, 3, 4.1]).verdict == "lower"
    assert difference([1, 5, 3], [2, 3, 4]).verdict == "within noise"
    with pytest.raises(ValueError, match="equally long"):
        difference([1, 2], [1])
