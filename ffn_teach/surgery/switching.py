"""Replacing the model in a folder, so that at every moment the old or the new one opens.

Only one file can be replaced in one step. So the new model is written into a hidden
folder, the config is replaced by one that points there, and the files then move out.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ffn_teach._files import replacing

BLUEPRINT, CONFIG, NEW = "ffn_teach_blueprint.pt", "config.json", ".ffn_teach_new"
WEIGHTS = "transformers_weights"  # from_pretrained reads the file that this field names
SHARD = re.compile(r"model(-\d{5}-of-\d{5})?\.safetensors(\.index\.json)?")


@contextmanager
def new_model_in(folder: Path) -> Iterator[Path]:
    """A place to write a model, which becomes the folder's if the block finishes."""
    new = folder / NEW
    folder.mkdir(parents=True, exist_ok=True)
    _settle(folder)
    try:
        with replacing(new) as draft:
            yield draft
        config, indexes = read(new / CONFIG), [*new.glob("model*.index*.json")]
        name = config.get(WEIGHTS) or min(new.glob("model*.safetensors")).name
        if indexes and WEIGHTS not in config:  # its paths start at the folder's top
            index, name = read(indexes[0]), ".safetensors.index.json"
            shards = {key: f"{NEW}/{file}" for key, file in index["weight_map"].items()}
            write(new / name, index | {"weight_map": shards})
        write(folder / CONFIG, config | {WEIGHTS: f"{NEW}/{name}"})
        _settle(folder)
    except BaseException:  # Ctrl-C too
        _settle(folder)
        raise


def _settle(folder: Path) -> None:
    """Finish a save whose config is in place, and drop any other."""
    if home_of(folder) != folder:
        names = {file.name for file in (folder / NEW).glob("[!.]*")} - {CONFIG}
        stale = {*names, BLUEPRINT}
        if any(map(SHARD.fullmatch, names)):  # an earlier save's might be read first
            stale.update(filter(SHARD.fullmatch, os.listdir(folder)))
        for name in stale:
            (folder / name).unlink(missing_ok=True)
        for name in names:
            try:
                os.link(folder / NEW / name, folder / name)
            except OSError:  # not every file system has links
                shutil.copyfile(folder / NEW / name, folder / name)
        (folder / NEW / CONFIG).replace(folder / CONFIG)
    shutil.rmtree(folder / NEW, ignore_errors=True)


def home_of(folder: Path) -> Path:
    """Where the files of its model lie. After a kill, that may be the hidden folder."""
    return folder / NEW if weights_named_in(folder).startswith(NEW) else folder


def weights_named_in(folder: Path) -> str:
    with suppress(OSError, ValueError, LookupError, TypeError):  # it may hold no config
        return str(read(folder / CONFIG)[WEIGHTS])
    return ""


def read(file: Path) -> dict:
    return json.loads(file.read_bytes())


def write(file: Path, content: dict) -> None:
    with replacing(file) as draft:
        draft.write_text(json.dumps(content, indent=2), encoding="utf-8")
