"""What a trial found, and what may be concluded from it."""

import json
import math
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from ffn_teach._checks import check_choice
from ffn_teach._files import check_format, replacing
from ffn_teach.lab.trial import tables
from ffn_teach.lab.trial.observer import as_json
from ffn_teach.lab.trial.plot import plot
from ffn_teach.lab.trial.statistics import Difference, difference
from ffn_teach.lab.trial.tuning import Tried

FORMAT = 2
TOLERANCE = 0.02
DAMAGED = json.JSONDecodeError, UnicodeError, AttributeError, KeyError, TypeError
WORDS = {"lower": "better", "higher": "worse", "within noise": "within noise"}
SHOWN = {  # the columns of a table, and how each is rounded
    "variant": "",
    "d_ff": "",
    "parameters": ",",
    "FLOPs": ",",
    "rate": "g",
    "scale": "g",
    "loss": ".3f",
    "change": "",
    "verdict": "",
}


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of :func:`compare`. It prints as a table with a verdict on each line.

    Each dictionary is by the variant's name, the baseline first.

    Attributes:
        rates: The learning rate that it was given.
        scales: The scale of its initial weights: see :func:`scale_first_weights`. It is
            1 where that was not tuned.
        parameters: The parameters of all its model's FFNs, shared ones once.
        flops: What those FFNs spend on one token.
        widths: The ``d_ff`` that it was built with.
        runs: A report for each seed: the ``loss``, the ``curve`` at each ``step``,
            and whatever was measured. A run that diverged has only its ``loss``.
        search: Its losses on the tuning seeds, by ``(rate, scale)``.
        trivial_loss: The loss of a guess that ignores the input.
        flaws: What was found wrong with the variants before they were trained.
        leaking: The variants in which a later token changes an earlier output.
        resized: A variant's matrices that it did not build at torch's usual size,
            and that tuning the scale brought to it.
        settings: The seeds, the model's sizes, the training and the data's hash.
    """

    rates: dict[str, float]
    scales: dict[str, float]
    parameters: dict[str, int]
    flops: dict[str, int]
    widths: dict[str, int]
    runs: dict[str, list[dict[str, Any]]]
    search: dict[str, Tried]
    trivial_loss: float
    flaws: list[str]
    leaking: list[str]
    resized: dict[str, list[str]]
    settings: dict[str, Any]

    @property
    def losses(self) -> dict[str, list[float]]:
        """Each variant's validation loss for each seed; infinite where it diverged."""
        return {name: [run["loss"] for run in its] for name, its in self.runs.items()}

    @property
    def tuning(self) -> dict[str, dict[float, list[float]]]:
        """Each variant's losses on the tuning seeds, by rate, at the best scale tried."""
        return {
            name: {
                rate: min((v for (r, _), v in tried.items() if r == rate), key=fmean)
                for rate, _ in sorted(tried)
            }
            for name, tried in self.search.items()
        }

    @property
    def baseline(self) -> str:
        """The first variant's name."""
        return next(iter(self.runs))

    def difference(self, name: str, against: str | None = None) -> Difference:
        """One variant's loss minus another's, or the baseline's, paired by seed."""
        ours, theirs = (self.losses[each] for each in self._pair(name, against))
        return difference(ours, theirs)

    def verdict(self, name: str, against: str | None = None) -> str:
        """``"better"``, ``"worse"`` or ``"within noise"``, or why there is no interval.

        There is no verdict if either layer leaks, or if their sizes were to be matched
        and could not be. If either is in ``resized``, the verdict goes on to say that
        its initial scale was tuned away, since the trial has then not tested that.
        """
        name, against = self._pair(name, against)
        if name in self.leaking:
            return "no verdict: it leaks"
        if against in self.leaking:
            return "no verdict: its rival leaks"
        both_fit = self._matches(name) and self._matches(against)
        if not both_fit and not self._matches(name, against):
            return "no verdict: sizes differ"
        ours, theirs = self.losses[name], self.losses[against]
        if math.inf in ours:
            outcome = "no verdict" if math.inf in theirs else "worse"
            return f"{outcome}: {ours.count(math.inf)} of {len(ours)} diverged"
        if math.inf in theirs:
            return "better: its rival diverged"
        if len(ours) < 2:
            return "no verdict from one seed"
        words = WORDS[difference(ours, theirs).verdict]
        resized = name in self.resized or against in self.resized
        return f"{words} (initial scale tuned away)" if resized else words

    @property
    def cautions(self) -> list[str]:
        """Sizes that are unmatched and searches that fell short, with what to do."""
        found, match = [], self.settings["match"]
        for name, tried in self.tuning.items():
            rate, scale = self.rates[name], self.scales[name]
            if not self._matches(name):
                costs = getattr(self, match)
                found.append(
                    f"{name!r} could not be matched within {TOLERANCE:.0%}: the nearest "
                    f"width gives it {costs[name]:,} {match}, against the baseline's "
                    f"{costs[self.baseline]:,}. Try another d_ff, or pass match=None "
                    f"to compare the layers at the sizes that they have."
                )
            if tried and fmean(tried[rate]) == math.inf:
                found.append(
                    f"{name!r} diverged at every rate, down to {min(tried):g}. Look for "
                    f"a NaN in the layer, with probes.diagnose, before a lower rate."
                )
            elif len(tried) > 1 and rate in (min(tried), max(tried)):
                way = "lower" if rate == min(tried) else "higher"
                found.append(
                    f"The best rate for {name!r}, {rate:g}, is at the edge of the "
                    f"grid. Add a {way} one to rates, or raise widen."
                )
            scales = sorted({each for _, each in self.search[name]})
            if scales[1:] and scale in (scales[0], scales[-1]):
                found.append(
                    f"The best scale for {name!r}, {scale:g}, is as far as the search "
                    f"goes, so a better one may lie beyond it."
                )
        return found

    def __repr__(self) -> str:
        return tables.as_text(self._table(), self._notes())

    def _repr_html_(self) -> str:
        # The verdict comes first, where a narrow screen shows it.
        rows = [[row[0], *row[:-4:-1], *row[1:-3]] for row in self._table()]
        return tables.as_html(rows, self._notes())

    def to_markdown(self) -> str:
        """The table and its notes, to paste into a report."""
        return tables.as_markdown(self._table(), self._notes())

    def to_csv(self, path: str | os.PathLike[str] | None = None) -> str:
        """The table with its numbers unrounded. With a path, write it there too.

        ``margin`` is the ± of ``change``. A name that a spreadsheet would take for a
        formula gets a ``'`` in front.
        """
        rows = list(map(self._row, self.runs))
        text = tables.as_csv([[*rows[0]], *([*row.values()] for row in rows)])
        if path is not None:
            with replacing(path) as draft:  # Excel needs the mark for other scripts
                draft.write_bytes(text.encode("utf-8-sig"))
        return text

    def plot(self) -> Any:
        """A matplotlib figure: the tuning, the learning curves, and each seed's loss."""
        by_scale = {
            name: {s: its for (r, s), its in tried.items() if r == self.rates[name]}
            for name, tried in self.search.items()
        }
        return plot(self.tuning, by_scale, self.runs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON, whole or not at all. A diverged loss is ``Infinity``."""
        content = {"comparison_format": FORMAT, **asdict(self)}
        content["search"] = {
            name: [[*setting, losses] for setting, losses in tried.items()]
            for name, tried in self.search.items()
        }
        with replacing(path) as draft:
            draft.write_text(as_json(content) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Comparison":
        """Open what :meth:`save` wrote, in this release or an earlier one."""
        try:
            content = json.loads(Path(path).expanduser().read_bytes())
            found = content.pop("comparison_format")
            if found == 1:
                _upgrade(content)
            else:
                check_format(path, found, FORMAT)
            content["search"] = {
                name: {(rate, scale): losses for rate, scale, losses in tried}
                for name, tried in content["search"].items()
            }
            return cls(**content)
        except DAMAGED as error:
            raise ValueError(f"{path} is not a whole comparison: {error}") from error

    def _pair(self, name: str, against: str | None) -> tuple[str, str]:
        against = self.baseline if against is None else against
        for each in [name, against]:
            check_choice("the variant", each, self.runs)
        return name, against

    def _matches(self, name: str, against: str | None = None) -> bool:
        match = self.settings["match"]
        if match is None:
            return True
        ours, theirs = (getattr(self, match)[n] for n in self._pair(name, against))
        return abs(ours - theirs) <= TOLERANCE * theirs

    def _row(self, name: str) -> dict[str, Any]:
        verdict = "baseline" if name == self.baseline else self.verdict(name)
        has_interval = verdict.partition(" (")[0] in WORDS.values()
        gap = self.difference(name) if has_interval else None
        return {
            "variant": name,
            "d_ff": self.widths[name],
            "parameters": self.parameters[name],
            "FLOPs": self.flops[name],
            "rate": self.rates[name],
            "scale": self.scales[name],
            "loss": fmean(self.losses[name]),
            "change": gap.mean if gap else "",
            "margin": gap.margin if gap else "",
            "verdict": verdict,
        }

    def _table(self) -> list[list[str]]:
        table = [list(SHOWN)]
        for row in map(self._row, self.runs):
            if row["change"] != "":
                row["change"] = f"{row['change']:+.3f} ± {row['margin']:.3f}"
            table.append([format(row[key], style) for key, style in SHOWN.items()])
        return table

    def _notes(self) -> list[str]:
        seeds = len(self.settings["seeds"])
        runs = f"the mean of {seeds} seeds" if seeds > 1 else "from one seed"
        matched = {"parameters": "parameters", "flops": "FLOPs", None: "d_ff only"}
        notes = [
            f"Validation loss after {self.settings['steps']:,} steps, {runs}; ± is a "
            f"paired 95% interval. A trivial guess, which ignores the input, gives "
            f"{self.trivial_loss:.3f}. Parameters, and FLOPs a token, are those of all "
            f"the FFNs. Held equal: {matched[self.settings['match']]}."
        ]
        if len(self.tuning[self.baseline]) < 2:
            notes.append("The rate was not tuned, so it may suit one variant only.")
        if len({scale for _, scale in self.search[self.baseline]}) < 2:
            notes.append("The scale of the initial weights was not tuned.")
        notes += [
            f"The scale replaced the sizes at which {name!r} builds {', '.join(its[:4])}"
            f"{' and more' if its[4:] else ''}. To keep them, pass tune_scale=False."
            for name, its in self.resized.items()
        ]
        if min(map(fmean, self.losses.values())) > 0.9 * self.trivial_loss:
            notes.append("No variant is clearly better than that guess: add steps.")
        return notes + self.cautions + self.flaws


def _upgrade(content: dict[str, Any]) -> None:
    """Format 1 knew no scale, and told of a leak only in words."""
    names, flaws = content["runs"], content["flaws"]
    content["scales"], content["resized"] = dict.fromkeys(names, 1.0), {}
    content["search"] = {
        name: [(float(rate), 1.0, losses) for rate, losses in tried.items()]
        for name, tried in content.pop("tuning").items()
    }
    content["leaking"] = [
        name
        for name in names
        if any(flaw.startswith(f"In {name!r}, a later token") for flaw in flaws)
    ]
