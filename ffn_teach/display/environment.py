"""Where a notebook is running."""

import os
import sys

BUILD_VARIABLE = "FFN_TEACH_BUILD"  # set by the book's Sphinx extension


def building() -> bool:
    return os.environ.get(BUILD_VARIABLE) == "1"


def strict() -> bool:
    """In the build and under pytest, whose kernels inherit its variable, a fault raises."""
    return building() or "PYTEST_VERSION" in os.environ


def on_colab() -> bool:
    return "google.colab" in sys.modules


def under_jupyter_server() -> bool:
    """True in JupyterLab and Notebook 7, which by default do not save widgets."""
    return "JPY_SESSION_NAME" in os.environ
