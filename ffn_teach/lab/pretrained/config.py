"""Reading a model's config, and refusing one that would take no end of time to build."""

import copy
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ffn_teach._checks import require
from ffn_teach._extras import need
from ffn_teach.surgery.blueprint import config_of
from ffn_teach.surgery.folders import NOTICE

MAX_CONFIG_BYTES = 16_000_000
READ_BY_ALL = ["model_type", "experts_implementation"]
# The most that a field may be, by the first pattern that its name fits.
LIMITS = {
    r"(position|seq|len|ctx|window|vocab|_id|theta|token)": float("inf"),
    r"(size|dim|width|embd|inner|\bd_[a-z]+)": 2**20,
    r"(layers?|blocks|depths?)$": 1000,
    r"(experts|heads?|labels)$": 2**16,
}


def load_config(name: str | os.PathLike[str]) -> Any:
    """The config of a Hugging Face name, of a local folder, or in a JSON file."""
    transformers, file = need("transformers", "models"), Path(name).expanduser()
    if file.is_file():
        return config_from(read_fields(file))
    if not file.is_dir() and file.suffix == ".json":
        raise ValueError(f"there is no such file: {str(name)!r}")
    source = source_of(name)
    if (file / "config.json").is_file():
        return config_from(read_fields(file / "config.json"))
    if (file / "adapter_config.json").is_file():
        base = read_fields(file / "adapter_config.json").get("base_model_name_or_path")
        raise ValueError(
            f"{file} holds PEFT's adapters, without the model that they adapt. Open it "
            f"with peft.PeftModel.from_pretrained(load_pretrained({base or '...'!r}), "
            f"{source!r}), and pass on that module."
        )
    if file.is_dir():
        raise ValueError(
            f"could not load the model {str(name)!r}: it has no config.json. Give a "
            f"folder written by save_pretrained."
        )
    try:
        fields, _ = transformers.PretrainedConfig.get_config_dict(source)
    except OSError as error:
        raise ValueError(
            f"could not load the model {str(name)!r}. Check the spelling and the "
            f"network, or give a folder written by save_pretrained. transformers "
            f"said: {summary(error)}"
        ) from error
    if not fields:
        raise ValueError(
            f"{source!r} has no config.json: it may hold only PEFT's adapters"
        )
    return config_from(fields)


def source_of(name: str | os.PathLike[str]) -> str:
    """A folder that exists, or what may be a name on the hub."""
    folder = Path(name).expanduser()
    if not str(name).strip():
        raise ValueError("the model's name is empty")
    if folder.is_dir():
        return str(folder)
    if folder.is_file():
        raise ValueError(
            f"{folder} is a file. Give the folder that save_pretrained wrote, such as "
            f"{folder.parent}. For sizes from a config.json alone, use load_architecture, "
            f"and for a file from save_model, load_model."
        )
    if not isinstance(name, str) or name.startswith((".", "~")) or folder.is_absolute():
        raise ValueError(f"there is no folder {folder} to load a model from")
    return name


def summary(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__


def read_fields(file: Path) -> dict[str, Any]:
    size = file.stat().st_size
    if size > MAX_CONFIG_BYTES:
        raise ValueError(
            f"{file} has {size:,} bytes, and a config has at most {MAX_CONFIG_BYTES:,}. "
            f"Give the config.json that lies beside the weights."
        )
    try:
        fields = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file} is not a valid JSON file: {error}") from error
    require(isinstance(fields, dict), str(file), type(fields), "a JSON object")
    return fields


def _decoded(value: Any) -> Any:
    """A copy, with the infinite numbers that transformers writes as objects put back."""
    if not isinstance(value, Mapping):
        return [*map(_decoded, value)] if isinstance(value, list) else copy.copy(value)
    if [*value] == ["__float__"]:
        return float(value["__float__"])
    return {key: _decoded(each) for key, each in value.items()}


def config_from(fields: Mapping[str, Any]) -> Any:
    """A config object. Fields that are left out keep the defaults of ``model_type``."""
    transformers, family = need("transformers", "models"), fields.get("model_type")
    known = isinstance(family, str) and family in transformers.CONFIG_MAPPING
    allowed = f'a family that transformers {transformers.__version__} has, like "llama"'
    require(known, "the config's model_type", family, allowed)
    if NOTICE.items() <= {key: str(fields.get(key)) for key in NOTICE}.items():
        raise ValueError(*NOTICE.values())
    check_limits(fields)
    try:
        return config_of(transformers.CONFIG_MAPPING[family], _decoded(fields))
    except Exception as error:  # each config class checks its fields in its own way
        raise ValueError(f"this is no {family} config: {summary(error)}") from error


def check_limits(fields: Mapping[str, Any]) -> None:
    """Before a config class sees them: some make a list with an item for each layer."""
    for key, value in fields.items():
        if isinstance(value, Mapping) and key != "label2id":  # a label is no field
            check_limits(value)
        limits = (most for name, most in LIMITS.items() if re.search(name, str(key)))
        most = next(limits, float("inf"))
        for number in value if isinstance(value, list | tuple) else [value]:
            small = not isinstance(number, int) or number <= most
            require(small, f"the config's {key}", number, f"from 1 to {most}")


def unknown_fields(config: Any) -> Iterator[str]:
    """The fields that its family does not declare. One may be a misspelt size."""
    usual, errors = vars(config), need("huggingface_hub.errors", "models")
    with suppress(ValueError, errors.StrictDataclassError):  # a few have no defaults
        usual = vars(type(config)())
    for key, value in vars(config).items():
        if hasattr(value, "model_type"):
            yield from unknown_fields(value)
        elif key not in [*usual, *READ_BY_ALL] and not key.startswith("_"):
            yield key
