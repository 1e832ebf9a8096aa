"""axe-core, run on a page as it stands."""

from functools import cache
from importlib import resources

CONTRAST = "color-contrast"
# The rules that a theme or a window's width can break on a page that was sound.
OF_LOOKS = [CONTRAST, "link-in-text-block", "scrollable-region-focusable"]

RUN = """async ([rules, contrast]) => {
    // Contrast is the dear rule, so it gets one of each kind of text: the first that
    // has its ink and size, and its stack of backgrounds.
    const grounds = new Map([[null, ""]]);
    function ground(element) {
        if (!grounds.has(element)) {
            const { backgroundColor, backgroundImage, opacity } = getComputedStyle(element);
            const own = `${backgroundColor} ${backgroundImage} ${opacity};`;
            const clear = own === "rgba(0, 0, 0, 0) none 1;";
            grounds.set(element, ground(element.parentElement) + (clear ? "" : own));
        }
        return grounds.get(element);
    }
    const kinds = new Map();
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        const { data, parentElement: holder } = texts.currentNode;
        // axe passes no verdict on punctuation, or on a single character.
        if (!/\\w.*\\w/.test(data) || !holder.checkVisibility()) continue;
        const { color, fontSize, fontWeight } = getComputedStyle(holder);
        const { tagName, classList } = holder;
        const kind = [tagName, classList, color, fontSize, fontWeight, ground(holder)].join();
        if (!kinds.has(kind)) kinds.set(kind, holder);
    }
    document.querySelectorAll("[data-sample]").forEach((each) => delete each.dataset.sample);
    kinds.forEach((each) => (each.dataset.sample = ""));
    axe.configure({ rules: [{ id: contrast, selector: "[data-sample]" }] });

    const options = { resultTypes: ["violations"], preload: false };
    if (rules) options.runOnly = rules;
    // A formula is one thing to a reader, and hundreds of elements to axe.
    const { violations } = await axe.run({ exclude: ["mjx-math"] }, options);
    return violations.flatMap(({ id, nodes }) =>
        nodes.slice(0, 5).map((node) => `${id}: ${node.target}: ${node.failureSummary}`));
}"""


@cache
def axe_source():
    return (resources.files("axe_playwright_python") / "axe.min.js").read_text("utf-8")


def violations(page, rules=None):
    """Of all axe's default rules, its best practices too, or else of those named."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(axe_source())
    return page.evaluate(RUN, [rules, CONTRAST])
