"""The recording: a small JSON file of runs, with all that is needed to redo them."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ffn_teach._files import check_format, replacing
from ffn_teach.lab import read_text

FORMAT = 1
FOLDER = Path(__file__).parents[1] / "recordings"


@dataclass(frozen=True, repr=False)
class Recording:
    """The runs of one experiment.

    Attributes:
        name: The experiment's name.
        settings: Its settings, with the ``grid`` of cases and the ``seeds``.
        text_sha256: The hash of the text that it used. Where its runs used different
            data, this is empty and each run has its own.
        versions: The versions of Python and the libraries.
        hardware: What it ran on.
        runs: One dictionary a run: its case, its seed and what was measured.
    """

    name: str
    settings: dict[str, Any]
    text_sha256: str
    versions: dict[str, str]
    hardware: str
    runs: list[dict[str, Any]]

    def __repr__(self) -> str:
        return (
            f"Recording {self.name!r}: {len(self.runs)} runs on {self.hardware}, "
            f"torch {self.versions['torch']}"
        )

    def select(self, **case: Any) -> list[dict[str, Any]]:
        """The runs that match, such as ``select(variant="SwiGLU")``, by seed."""
        known = {**self.settings["grid"], "seed": self.settings["seeds"]}
        for key, value in case.items():
            if value not in known.get(key, []):
                raise ValueError(f"{self.name} has no {key}={value!r}; it has {known}")
        found = [r for r in self.runs if all(r[k] == v for k, v in case.items())]
        grid = self.settings["grid"].items()
        # Whatever the file's order, so that two selections pair up seed by seed.
        return sorted(
            found, key=lambda r: ([v.index(r[k]) for k, v in grid], r["seed"])
        )

    def values(self, measure: str, **case: Any) -> np.ndarray:
        """One measure of the runs that match, with a row for each run.

        A run that diverged has an infinite ``loss``, and none of the later measures.
        """
        runs = self.select(**case)
        for run in runs:
            if measure not in run:
                which = "a run that diverged" if run.get("loss", 0) is None else "it"
                raise ValueError(
                    f"{self.name} has no {measure!r}; {which} has {[*run]}"
                )
        return np.array([_or_infinite(run[measure]) for run in runs])

    def tuning(self, **case: Any) -> dict[float, np.ndarray]:
        """The losses that chose one case's learning rate: a row of them for each rate."""
        missing = self.settings["grid"].keys() - case.keys()
        if missing:
            raise ValueError(f"each case is tuned apart, so give {sorted(missing)} too")
        rates = self.values("tuning_rates", **case)[0].tolist()
        return dict(zip(rates, self.values("tuning_losses", **case)[0], strict=True))

    def search(self, **case: Any) -> dict[tuple[float, float], np.ndarray]:
        """The same by ``(rate, scale)``, with every scale of initial weights tried."""
        by_rate = [(rate, 1.0, losses) for rate, losses in self.tuning(**case).items()]
        tried = self.select(**case)[0].get("search", by_rate)
        return {(r, s): np.array(_or_infinite(list(its))) for r, s, its in tried}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file whole, or leave the old one as it was."""
        content = {"format": FORMAT, **asdict(self)}
        runs = ",\n".join(
            json.dumps(run, separators=(",", ":"), allow_nan=False)
            for run in content.pop("runs")
        )
        # One run a line, so that a diff shows which runs changed.
        text = f'{json.dumps(content)[:-1]}, "runs": [\n{runs}\n]}}\n'
        with replacing(path) as draft:
            draft.write_text(text, encoding="utf-8")


def _or_infinite(value: Any) -> Any:
    if isinstance(value, list):
        return [_or_infinite(item) for item in value]
    return np.inf if value is None else value


def load(name: str | os.PathLike[str]) -> Recording:
    """Open a recording that ships with the package, or a ``.json`` file of your own."""
    path = Path(name)
    if path.suffix.lower() != ".json":
        path = FOLDER / f"{name}.json"
        if not path.exists():
            names = ", ".join(sorted(file.stem for file in FOLDER.glob("*.json")))
            raise ValueError(f"no recording is called {name!r}; there are: {names}")
    try:
        content = json.loads(read_text(path))
        check_format(path, content.pop("format"), FORMAT)
        return Recording(**content)
    except (json.JSONDecodeError, AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a whole recording: {error}") from error
