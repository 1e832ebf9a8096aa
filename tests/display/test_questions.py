import pytest
import torch
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from ffn_teach.display import Drawing, Question, ask, blocks, questions, show_drawing


@pytest.fixture
def shown(monkeypatch):
    """What a notebook shows, with its Markdown rendered."""
    shown = []

    def display(output):
        shown.append(BeautifulSoup(MarkdownIt().render(output.data), "html.parser"))

    monkeypatch.setattr(questions, "display", display)
    monkeypatch.setattr(blocks, "display", display)
    return shown


def words(tag):
    return " ".join(tag.get_text().split())


def test_a_choice_is_a_list_with_its_answer_and_replies_folded(shown):
    choices = {"Two": "You *added*.", "One.": True}
    ask("product", Question("1 × 1?", choices=choices, why="Once one."))
    fold = shown[0].details.extract()
    assert words(shown[0]) == "1 × 1? Two One."
    assert words(fold) == "Answer (b) One. Once one. If you chose (a): You added."


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (dict(answer=torch.tensor([-7.0, -0.0], requires_grad=True)), "(−7, 0)."),
        (dict(answer=2_099_712), "2,099,712."),
        (dict(answer=100 * 2 / 3, within=1, unit="%"), "66.7%."),
        (dict(answer=0.2, within="10%", unit="seconds"), "0.2 seconds."),
        (dict(answer={3, 2}), "2, 3."),
        (dict(answer=set()), "none."),
    ],
)
def test_numbers_are_written_as_the_book_writes_them(shown, options, said):
    ask("numbers", Question("?", why="", **options))
    assert shown[0].strong.text == said


def test_a_mistake_that_gives_the_right_answer_is_left_out(shown):
    mistakes = {torch.tensor([3, 3]): "the same", (3, 4): "another"}
    ask("pair", Question("?", answer=(3, 3), mistakes=mistakes, why=""))
    (reply,) = shown[0].select("[data-given]")
    assert words(reply) == "If you got (3, 4): another"


def test_more_practice_is_folded_in_turn(shown):
    ask("double", *(Question(f"2 × {n}?", answer=2 * n, why="") for n in [1, 2, 3]))
    depths = [len(q.find_parents("details")) for q in shown[0].select("[data-kind]")]
    assert depths == [0, 1, 2]


def test_a_notebook_folds_the_figures_that_are_held_and_no_more(shown):
    ask("held", Question("?", answer=1, why=""), hold=2)
    for _ in range(3):
        show_drawing(Drawing(10, "A picture.", alt="A <dot>."))
    assert [bool(each.select("details img")) for each in shown[1:]] == [1, 1, 0]
    assert shown[3].img["alt"] == "A <dot>."


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either choices or an answer"),
        (dict(answer=1, choices={"a": True, "b": "no"}), "either choices or an answer"),
        (dict(choices={"a": "no", "b": "no"}), "one True"),
        (dict(choices={"a": True, "b": ""}), "a reply for each"),
        (dict(answer=0.73), "say how near"),
        (dict(answer=1, within="roughly"), "within must be"),
        (dict(answer=float("nan"), within=1), "finite"),
    ],
)
def test_a_question_that_could_not_be_marked_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ask("flawed", Question("?", why="", **options))
