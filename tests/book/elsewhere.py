"""A reader's machine: an environment that lacks our package, and has no network."""

import os
import sysconfig
import venv
from pathlib import Path

import pytest

# pip reads this one backwards: "0" turns build isolation off.
NO_NETWORK = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "UV_OFFLINE": "1"}
NO_NETWORK["PYTHONPATH"] = ""

needs_symlinks = pytest.mark.skipif(
    os.name != "posix", reason="it makes environments of symbolic links"
)


def without_our_package(home):
    """Make an environment with all else that this one has. Returns its site-packages."""
    venv.create(home, symlinks=True)
    paths = sysconfig.get_paths("venv", {"base": home, "platbase": home})
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "ffn_teach" not in entry.name:
            Path(paths["purelib"], entry.name).symlink_to(entry)
    return Path(paths["purelib"])
