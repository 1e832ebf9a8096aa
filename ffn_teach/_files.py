"""Writing a file whole or not at all, and knowing its format when it is read."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(file: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft to write, which takes ``file``'s place only if the block finishes.

    It may be a folder, if there is no ``file`` yet. Drafts of killed processes go first.
    """
    path = Path(file).expanduser()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent} to write {path} in")
    for old in path.parent.glob(f".{glob.escape(path.name)}.*.draft"):
        if not _is_running(old.suffixes[-2][1:]):
            _remove(old)
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        yield draft
        draft.replace(path)
    finally:
        _remove(draft)


def _is_running(process: str) -> bool:
    """Whether another process has this number. Windows itself guards a file in use."""
    if os.name == "nt" or process == str(os.getpid()):
        return False
    try:
        os.kill(int(process), 0)  # signal 0 only asks
    except (OSError, ValueError) as error:
        return not isinstance(error, ProcessLookupError)
    return True


def _remove(draft: Path) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    with suppress(OSError):
        draft.unlink()


def check_format(path: object, found: object, known: int) -> None:
    if found != known:
        raise ValueError(
            f"{path} has format {found!r}, and this version of ffn_teach reads format "
            f"{known}: upgrade the package"
        )
