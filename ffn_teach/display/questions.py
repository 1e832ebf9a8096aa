"""Questions, written as Markdown with a folded answer.

That is all that Jupyter, Colab and paper show. In the book, ``questions.js`` reads the
same markup and makes each question take an answer.
"""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from html import escape
from string import ascii_lowercase
from typing import Literal

import torch
from IPython.display import Markdown, display

from ffn_teach._checks import require
from ffn_teach.display import environment

Numbers = float | tuple[float, ...] | set[int] | frozenset[int] | torch.Tensor
HELD = "Answer the question above, and then open this"
_held = 0  # how many figures are still to be folded away, in a notebook


@dataclass(frozen=True)
class Question:
    """A choice, or a question whose answer is numbers. Every text is Markdown.

    Args:
        why: The worked answer.
        choices: Each with the reply that names its mistake, and the right one with True.
        answer: A number, a tuple or tensor of them, or a set if the order is free.
        mistakes: Likely wrong answers, with the reply to each. One that happens to equal
            the answer, as it may for some tokens, is left out.
        within: How near is right: ``0.01``, or ``"10%"`` for an estimate. Only whole
            numbers can do without.
        unit: Shown after the box, such as ``"%"`` or ``"seconds"``.
    """

    text: str
    _: KW_ONLY
    why: str
    choices: Mapping[str, str | Literal[True]] = field(default_factory=dict)
    answer: Numbers | None = None
    mistakes: Mapping[Numbers, str] = field(default_factory=dict)
    within: float | str = 0
    unit: str = ""

    def markdown(self) -> str:
        if (self.answer is None) == (not self.choices):
            raise ValueError(f"give either choices or an answer, for {self.text!r}")
        return self._choice() if self.answer is None else self._typed(self.answer)

    def _choice(self) -> str:
        replies = list(self.choices.values())
        sound = replies.count(True) == 1 and all(replies) and len(replies) > 1
        require(sound, "choices", replies, "one True, and a reply for each other")
        names = [f"({letter})" for letter in ascii_lowercase]
        right = replies.index(True)
        wrong = [
            _tag("div", f"*If you chose {names[n]}:* {reply}", given=n)
            for n, reply in enumerate(replies)
            if n != right
        ]
        items = "\n".join(_tag("li", choice) for choice in self.choices)
        fold = self._fold(f"{names[right]} {list(self.choices)[right]}", wrong)
        body = f'{self.text}\n\n<ol type="a">{items}</ol>\n{fold}'
        return _tag("div", body, kind="choice", answer=right)

    def _typed(self, answer: Numbers) -> str:
        right = _listed(answer)
        near = re.fullmatch(r"[\d.]+(e[-+]\d+)?%?", str(self.within))
        require(bool(near), "within", self.within, 'a number, or a share such as "10%"')
        if not self.within and not all(n.is_integer() for n in right):
            raise ValueError(f"say how near to {right} is right, as in within=0.01")
        wrong = [
            _tag("div", f"*If you got {self._said(n)}:* {reply}", given=_listed(n))
            for n, reply in self.mistakes.items()
            if _listed(n) != right
        ]
        kind = "set" if isinstance(answer, set | frozenset) else "numbers"
        body = f"{self.text}\n\n{self._fold(self._said(answer), wrong)}"
        return _tag(
            "div", body, kind=kind, answer=right, within=self.within, unit=self.unit
        )

    def _fold(self, answer: str, wrong: list[str]) -> str:
        parts = [f"**{answer.removesuffix('.')}.** {self.why}", *wrong]
        return _details("Answer", "\n\n".join(parts))

    def _said(self, numbers: Numbers) -> str:
        values = _listed(numbers)
        large = (
            ",.0f" if len(values) == 1 else ".0f"
        )  # in a list, commas part the numbers
        texts = [
            format(n, large if n.is_integer() or abs(n) > 999 else ".3g")
            for n in values
        ]
        text = ", ".join(texts).replace("-", "−") or "none"
        if len(texts) > 1 and not isinstance(numbers, set | frozenset):
            text = f"({text})"
        return f"{text} {self.unit}".replace(" %", "%").rstrip()


def ask(
    name: str, *questions: Question, hold: int = 0, another: str = "Another token"
) -> None:
    """Show a question. Any after the first are more practice, behind ``another``.

    Args:
        name: Its address, and the key of the reader's answer. One for each in a chapter.
        hold: How many of the outputs that follow would give the answer away. The page
            covers them, and the paragraph below, until the reader has answered or asks
            to see them. A notebook folds as many explorers, drawings and tables.
    """
    global _held
    require(bool(re.fullmatch(r"[\w-]+", name)), "name", name, "letters and hyphens")
    require(len(questions) > 0, "questions", questions, "at least one Question")
    text = questions[-1].markdown()
    for question in reversed(questions[:-1]):
        text = f"{question.markdown()}\n{_details(another, text)}"
    root = f'<div class="ffn-question" id="question-{name}" data-hold="{hold:d}">'
    display(Markdown(f"{root}\n{text}\n</div>"))
    _held = 0 if environment.building() else hold


def take_hold() -> bool:
    """Whether the figure about to be shown is one that the last question holds back."""
    global _held
    _held -= 1
    return _held >= 0


def _listed(numbers: Numbers) -> list[float]:
    given = sorted(numbers) if isinstance(numbers, set | frozenset) else numbers
    values = torch.as_tensor(given, dtype=torch.float64, device="cpu").flatten()
    require(bool(values.isfinite().all()), "an answer", numbers, "finite")
    return [value + 0.0 for value in values.tolist()]  # -0.0 becomes 0.0


def _tag(name: str, markdown: str, **data: object) -> str:
    """The blank lines let Markdown, and so maths, work inside the element."""
    attributes = "".join(f' data-{key}="{escape(str(v))}"' for key, v in data.items())
    return f"<{name}{attributes}>\n\n{markdown}\n\n</{name}>"


def _details(summary: str, markdown: str) -> str:
    return f"<details><summary>{escape(summary)}</summary>\n\n{markdown}\n\n</details>"
