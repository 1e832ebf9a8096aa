"""A save that is stopped at any moment leaves the old model or the new."""

import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from ffn_teach.lab import TinyTransformer, load_model, load_pretrained, save_model
from ffn_teach.surgery.folders import holds_edited
from tests.helpers import ROOT
from tests.surgery.models import CAUSAL, edited, llama, mixture, output, pruned

pytestmark = pytest.mark.filterwarnings("ignore:no stock config")
MODELS = {
    "whole": llama,
    "pruned": lambda: pruned(llama()),
    "upcycled": lambda: edited(llama(), mixture),
    "uneven": lambda: pruned(llama(), slice(1)),
}


def at_each_step(monkeypatch, act):
    """Call ``act`` before each change to a folder's files."""

    def after_acting(real):
        def step(*args, **kwargs):
            act()
            return real(*args, **kwargs)

        return step

    for owner, name in [(Path, "replace"), (Path, "unlink"), (os, "link")]:
        monkeypatch.setattr(owner, name, after_acting(getattr(owner, name)))


def which(folder, *models):
    load = load_model if holds_edited(folder) else CAUSAL.from_pretrained
    got = output(load(folder))
    (found,) = (m for m in models if torch.allclose(got, output(m), atol=1e-4))
    return found


def hidden(folder):
    return [file.name for file in folder.glob(".*")]


@pytest.mark.parametrize(
    ("first", "then", "shards"),
    [
        ("pruned", "pruned", ["15KB", "15KB"]),
        ("whole", "upcycled", ["1GB", "40KB"]),
        ("whole", "pruned", ["15KB", "1GB"]),
        ("uneven", "uneven", ["15KB", "15KB"]),
        ("uneven", "pruned", ["1GB", "1GB"]),
    ],
)
def test_a_kill_leaves_one_model_and_the_next_save_tidies_up(
    tmp_path, monkeypatch, first, then, shards
):
    old, new, folder, left = MODELS[first](), MODELS[then](), tmp_path / "model", []
    old.save_pretrained(folder, max_shard_size=shards[0])

    def as_if_killed():
        left.append(shutil.copytree(folder, tmp_path / str(len(left))))

    with monkeypatch.context() as patch:
        at_each_step(patch, as_if_killed)
        new.save_pretrained(folder, max_shard_size=shards[1])
    opened = [which(each, old, new) for each in [*left, folder]]
    switch = opened.index(new)
    assert switch > 0 and old not in opened[switch:]
    assert torch.equal(
        *(output(load_pretrained(f, "cpu")) for f in [left[switch], folder])
    )
    for each in left[switch - 1 : switch + 2]:
        new.save_pretrained(each, max_shard_size=shards[1])
        assert sorted(os.listdir(each)) == sorted(os.listdir(folder))
    assert not hidden(folder)


@pytest.mark.parametrize("links", [True, False])
def test_ctrl_c_leaves_one_model_and_no_litter(tmp_path, monkeypatch, links):
    def refuse(*_):
        raise OSError("this file system has no links")

    if not links:
        monkeypatch.setattr(os, "link", refuse)
    old, new, opened = pruned(llama()), pruned(llama()), set()
    for stop_at in range(0, 24, 3):
        steps, folder = itertools.count(), tmp_path / str(stop_at)
        old.save_pretrained(folder, max_shard_size="15KB")

        def interrupt(steps=steps, stop_at=stop_at):
            if next(steps) == stop_at:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            at_each_step(patch, interrupt)
            new.save_pretrained(folder, max_shard_size="15KB")
            raise KeyboardInterrupt  # it had finished
        opened.add(which(folder, old, new))
        assert not hidden(folder)
    assert opened == {old, new}


def small():
    return TinyTransformer(3, d_model=64, vocabulary="abc")


@pytest.mark.skipif(sys.platform == "win32", reason="it has no limits on a file's size")
def test_a_full_disk_is_an_os_error_and_the_old_file_stays(tmp_path):
    import resource

    save_model(small(), tmp_path / "model.pt")
    old, limits = (
        (tmp_path / "model.pt").read_bytes(),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(old) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            save_model(small(), tmp_path / "model.pt")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "model.pt").read_bytes() == old and not hidden(tmp_path)


@pytest.mark.slow
def test_the_draft_of_a_killed_process_goes_and_that_of_a_live_one_stays(tmp_path):
    script = """
import sys
from ffn_teach._files import replacing
with replacing(sys.argv[1]) as draft:
    draft.write_text("half")
    print(flush=True)
    input()
"""
    file = tmp_path / "model [1].pt"
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT)
    with subprocess.Popen([sys.executable, "-c", script, file], **pipes) as other:
        other.stdout.readline()
        save_model(small(), file)
        while_alive = hidden(tmp_path)
        other.kill()
    assert len(while_alive) == 1 or sys.platform == "win32"
    save_model(small(), file)
    assert [*tmp_path.iterdir()] == [file]
