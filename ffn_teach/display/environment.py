"""Where a notebook is running."""

import os
import sys

from IPython import get_ipython

BUILD_VARIABLE = "FFN_TEACH_BUILD"  # set by the book's Sphinx extension


def building() -> bool:
    return os.environ.get(BUILD_VARIABLE) == "1"


def under_test() -> bool:
    return "PYTEST_VERSION" in os.environ  # nbval's kernels inherit it from pytest


def on_colab() -> bool:
    return "google.colab" in sys.modules


def under_jupyter_server() -> bool:
    """True in JupyterLab and Notebook 7, which by default do not save widgets."""
    return "JPY_SESSION_NAME" in os.environ


def asking_window() -> str | None:
    """Which browser window the kernel is answering. A reload makes a new one."""
    if kernel := getattr(get_ipython(), "kernel", None):
        return kernel.get_parent().get("header", {}).get("session")
    return None
