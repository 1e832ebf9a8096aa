"""Numbers as people type them."""

import pytest

from tests.helpers import ROOT


@pytest.fixture(scope="module")
def judge(browser):
    with browser.new_context() as context:
        page = context.new_page()
        page.add_script_tag(path=ROOT / "book/_ext/static/answers.js")

        def judge(typed, answer, *mistakes, within="0", unit=""):
            kind = "set" if isinstance(answer, set) else "numbers"
            listed = [
                sorted(each)
                if kind == "set"
                else each
                if type(each) is list
                else [each]
                for each in [answer, *mistakes]
            ]
            key = dict(kind=kind, answer=listed[0], mistakes=listed[1:])
            key |= dict(within=within, unit=unit)
            return page.evaluate("(given) => ffnAnswers.judge(...given)", [typed, key])

        yield judge


SPELLINGS = [
    (-2, ["−2", "-2", "– 2", " -2.0 ", "minus two", "y = -2", "(−2)", "－２", "-2."]),
    (0.73, ["0.73", "0,73", ".73", "73%", "73 percent", "7.3e-1", "≈ 0.73", "٠٫٧٣"]),
    (2 / 3, ["2/3", "2 / 3", "⅔", "4÷6"]),
    (1.5, ["1½", "1 1/2", "3/2", "+1,5"]),
    (1600, ["1,600", "1600", "1 600", "1\u202f600", "1'600", "1.6k", "1_600", "1,6e3"]),
    (2_099_712.5, ["2,099,712.5", "2.099.712,5"]),
    (
        1e10,
        ["10 billion", "10B", "10bn", "1E10", "10^10", "10**10", "10¹⁰", "ten billion"],
    ),
    (2e13, ["2 × 10¹³", "2x10^13", "2*10**13", "20 trillion", "2e+13"]),
    (0.002, ["2 × 10⁻³", "0,002", "1/500"]),
    ([7, 0], ["(7, 0)", "7,0", "7 0", "[7; 0]", "7 and 0", "tensor([7., 0.])", "7，0"]),
    ([-0.5, 1.5], ["(−0.5, 1.5)", "-0,5; 1,5", "-0,5 1,5", "-0,5, 1,5", "-1/2,3/2"]),
    ([8, 100, 2048], ["8,100,2048", "8 × 100 × 2048", "8x100x2048", "(8, 100, 2,048)"]),
    ({2, 3}, ["2, 3", "3 2", "units 2 and 3", "{3,2}", "2,3"]),
    ({1, 3, 4}, ["1, 3 and 4", "4,3,1"]),
    (set(), ["none", "None."]),
]


@pytest.mark.parametrize(("answer", "spellings"), SPELLINGS, ids=lambda v: str(v)[:12])
def test_each_spelling_is_right_and_only_for_its_own_number(judge, answer, spellings):
    other = {list: lambda: [n + 1 for n in answer], set: lambda: answer | {9}}
    other = other.get(type(answer), lambda: answer * 1.01)()
    for typed in spellings:
        assert judge(typed, answer) == {"right": True}, typed
        assert "hint" in judge(typed, other), typed


def test_a_unit_may_be_typed_too(judge):
    for typed, answer, unit in [
        ("0.2 s", 0.2, "seconds"),
        ("41%", 41, "%"),
        ("16GB", 16, "GB"),
        ("10 billion", 10, "billion"),
        ("200 million weights", 2e8, "weights"),
        ("2e13 FLOPs", 2e13, "FLOPs"),
        ("4×", 4, "times"),
    ]:
        assert judge(typed, answer, unit=unit) == {"right": True}, typed


def test_it_asks_where_the_reading_matters(judge):
    assert judge("1,600", 1.6) == {"either": [[1600], [1.6]]}
    assert judge("1.600", 1600) == {"either": [[1.6], [1600]]}
    assert judge("0.5", 50, unit="%") == {"either": [[0.5], [50]]}
    assert judge("10,000,000,000", 10, unit="billion") == {"either": [[1e10], [10]]}
    assert "hint" in judge("3.142", 7)


def test_nearness(judge):
    rights = [judge(t, 0.731, within="0.01").get("right") for t in ["0.721", "0.742"]]
    assert rights == [True, None]
    assert judge("2.2e13", 2e13, within="10%") == {"right": True}
    assert judge("2.1e10", 2e13, 1e13, 2e10, within="10%") == {"mistake": 1}
    assert "hint" in judge("2099713", 2_099_712)


def test_a_mistake_gets_its_reply_or_a_hint(judge):
    assert judge("800, 2048", [8, 100, 2048], [800, 2048]) == {"mistake": 0}
    for typed, answer, words in [
        ("2", -2, "signs"),
        ("0", 5, "too low"),
        ("0, 7", [7, 0], "opposite order"),
        ("7, 1", [7, 0], "place 2."),
        ("2", {2, 3}, "missing"),
        ("1, 2", {2, 3}, "1 does not belong"),
    ]:
        assert words in judge(typed, answer)["hint"]


def test_what_is_no_number_is_not_marked(judge):
    for typed in [
        "",
        " ",
        "-",
        "abc",
        "1/0",
        "1e999",
        "1..2",
        "2 3",
        "<b>1",
        "1" * 999,
    ]:
        assert judge(typed, 1) == {"unread": True}, typed
    for typed in ["7", "7, 0, 1", "7, x", ","]:
        assert judge(typed, [7, 0]) == {"unread": True}, typed
