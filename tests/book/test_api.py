"""The API page as it is built. tests/test_api_page.py runs its examples in a kernel."""

import ast
import code
import doctest
import re

from tests.book.helpers import HTML
from tests.test_api_page import EXAMPLES

# Press each button, and note what is selected when the browser is told to copy.
COPY = """(buttons) => {
    const copied = [];
    document.execCommand = () => copied.push(document.activeElement.value);
    buttons.forEach((button) => button.click());
    return copied;
}"""


def statements(text):
    return ast.dump(ast.parse(text))


class Prompt(code.InteractiveConsole):
    """Python's own prompt, which wants a blank line after a block. It runs nothing."""

    def runcode(self, _):
        pass

    def showsyntaxerror(self, *_, **__):
        raise


def test_the_page_shows_no_internals_and_copies_the_statements_that_are_run(
    built, visit
):
    page = visit(HTML / "book" / "reference" / "api.html").page
    assert "Alias for field number" not in page.inner_text("article")
    signatures = page.locator("dt.sig").all_text_contents()
    assert not [each for each in signatures if re.search(r"\b_\w", each)]
    outermost = page.locator("section > dl.py > dt.sig").all_text_contents()
    assert len(outermost) > 90
    assert not [each for each in outermost if "ffn_teach." not in each.split("(")[0]]

    (install,) = page.locator("#installing .copybtn").evaluate_all(COPY)
    assert install.startswith("pip install ")
    copied = page.locator(".highlight-pycon .copybtn").evaluate_all(COPY)
    for text, example in zip(copied, EXAMPLES.values(), strict=True):
        lines = doctest.DocTestParser().get_examples(example)
        assert statements(text) == statements("".join(each.source for each in lines))
        prompt = Prompt()
        for line in text.split("\n"):
            prompt.push(line)
    assert page.locator("dd pre").count() == 0, "a docstring's fragment would not run"
