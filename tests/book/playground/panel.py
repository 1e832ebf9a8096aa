"""Reading the playground's panel as its reader does."""

from tests.book.helpers import HTML

PAGE = HTML / "book" / "playground.html"
ROWS = "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"


def text_of(page, name):
    page.locator("#pg:not([data-writing])").wait_for()
    return page.locator(f"#pg-{name}").text_content()


def chances(page):
    """Each listed character's percentages, before and after."""
    ends = {"<1%": 0, ">99%": 100}
    return {
        {"␣": " ", "↵": "\n"}.get(character, character): tuple(
            ends[cell] if cell in ends else int(cell[:-1]) for cell in cells
        )
        for character, *cells in page.locator("#pg-chances tr").evaluate_all(ROWS)
    }
