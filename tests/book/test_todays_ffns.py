"""The atlas's tables in a browser, and the chapter on a reader's own model."""

import pytest
import transformers

from ffn_teach.figures.tables import Cell, pair_html, sortable_html
from ffn_teach.lab import passages
from tests.book.helpers import edited, read_notebook, run_notebook
from tests.helpers import GPT2

ODD = '<img src=x>"$'
HEADER = ["model", "size", "kind"]
ROWS = [
    [Cell("b", "b", "https://example.org/b"), Cell("2B", 2e9), "plain"],
    [ODD, Cell("900M", 9e8), ODD],
    [Cell("c", "c", "javascript:void(0)"), Cell("10B", 1e10), "plain"],
]


def opened(visit, tmp_path, html):
    file = tmp_path / "table.html"
    file.write_text(f'<meta charset="utf-8">{html}', encoding="utf-8")
    return visit(file)


def column(page, place):
    return page.locator(f"tbody td:nth-child({place})").all_text_contents()


def test_a_heading_sorts_by_value_and_then_the_other_way(visit, tmp_path):
    seen = opened(visit, tmp_path, sortable_html(HEADER, ROWS))
    page = seen.page
    page.get_by_role("button", name="size").click()
    assert column(page, 2) == ["10B", "2B", "900M"]
    page.keyboard.press("Enter")
    assert column(page, 1) == [ODD, "b", "c"]
    assert page.locator("[aria-sort=ascending]").inner_text().startswith("size")
    assert page.locator("a").all_text_contents() == ["b"]
    assert not seen.problems


def test_any_two_rows_stand_side_by_side(visit, tmp_path):
    seen = opened(visit, tmp_path, pair_html(HEADER, ROWS, "b", "c"))
    page, weights = seen.page, "rows => rows.map(row => row.style.fontWeight)"
    assert page.locator("tbody tr").evaluate_all(weights) == ["bold", "normal"]
    page.get_by_label("second model").select_option(label=ODD)
    assert (column(page, 2), column(page, 3)) == (["2B", "plain"], ["900M", ODD])
    assert page.locator("tbody tr").evaluate_all(weights) == ["bold", "bold"]
    assert not seen.problems


def test_the_pair_is_kept_after_back(visit, tmp_path):
    page = opened(visit, tmp_path, pair_html(HEADER, ROWS, "b", "c")).page
    page.get_by_label("second model").select_option(label=ODD)
    page.goto("about:blank")
    page.go_back()
    page.locator("tbody td", has_text="900M").wait_for(timeout=5000)
    assert page.locator("option:checked").all_text_contents() == ["b", ODD]
    assert column(page, 3) == ["900M", ODD]


def test_a_number_is_whole_or_hidden_beside_the_pinned_column(visit, tmp_path):
    html = sortable_html(["model", *"abcdefgh"], [["a long name", *[18_432] * 8]])
    page = opened(visit, tmp_path, f'<div style="width:300px">{html}</div>').page
    seen = """async (table, by) => {
        table.scrollLeft = by;
        await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
        const [name, ...cells] = table.querySelectorAll('td');
        const edge = name.getBoundingClientRect().right;
        return cells.map((cell) => [
            cell.getBoundingClientRect().left - edge,
            getComputedStyle(cell).color !== 'rgba(0, 0, 0, 0)',
        ]);
    }"""
    for by in [15, 40, 1000, 0]:
        cells = page.locator(".ffn-table").evaluate(seen, by)
        assert all(shown for clear_by, shown in cells if clear_by >= 0)
        assert not any(shown for clear_by, shown in cells if clear_by < -3)
        assert all(shown for _, shown in cells) == (by == 0)


def test_a_bad_table_names_its_cause():
    with pytest.raises(ValueError, match="lengths"):
        sortable_html(HEADER, [["too", "short"]])
    with pytest.raises(ValueError, match="second"):
        pair_html(HEADER, ROWS, "b", "absent")


@pytest.mark.hub
def test_the_chapter_takes_a_config_a_model_and_texts(hub, tmp_path):
    sizes = dict(hidden_size=16, intermediate_size=8, num_hidden_layers=3)
    sizes |= dict(num_attention_heads=2, num_key_value_heads=2, vocab_size=50257)
    model = transformers.MixtralForCausalLM(transformers.MixtralConfig(**sizes))
    model.save_pretrained(tmp_path / "mine")
    tokenizer = transformers.AutoTokenizer.from_pretrained(hub(GPT2))
    tokenizer.save_pretrained(tmp_path / "mine")
    (tmp_path / "a.txt").write_text(passages()[-1].text, encoding="utf-8-sig")

    notebook = read_notebook("todays-ffns")
    for old, new in {
        "CONFIGS = {}": (
            "CONFIGS = {'<mine>': 'mine/config.json', "
            "'no FFN': {'model_type': 'mamba', 'num_hidden_layers': 1}}"
        ),
        "MODEL = None": "MODEL = 'mine'",
        "TEXTS = None": "TEXTS = {'one': ['a.txt'], 'two': ['Just 1 line.' * 12]}",
    }.items():
        notebook = edited(notebook, old, new)
    notebook.cells[-1].update(cell_type="code", outputs=[], execution_count=None)
    notebook.cells[-1].source = (
        "trend(), serving('<mine>'), serving('GPT-2')\n"
        "print(ROWS[-1][0].text, ROWS[-1][6].text, np.shape(yours['passage_shares']))"
    )
    assert run_notebook(notebook, tmp_path).endswith("<mine> 8 (2, 3, 8)\n")
