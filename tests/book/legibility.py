"""Words that a reader cannot read whole: in a chart, and in a table."""

CHART_FAULTS = """() => [...document.querySelectorAll(".js-plotly-plot")].flatMap((plot) => {
    const edge = plot.getBoundingClientRect();
    const words = ".annotation-text, .legendtext, .infolayer text[class$=title]";
    const texts = [...plot.querySelectorAll(words)].filter((each) => each.textContent);
    const boxes = texts.map((each) => each.getBoundingClientRect());
    return boxes.flatMap((box, n) => {
        const note = (fault) => `${plot.closest("figure").id}: "${texts[n].textContent}" ${fault}`;
        const faults = boxes.slice(0, n).flatMap((other, m) => {
            const across = Math.min(box.right, other.right) - Math.max(box.left, other.left);
            const down = Math.min(box.bottom, other.bottom) - Math.max(box.top, other.top);
            const kinds = new Set([texts[n], texts[m]].map((each) => each.classList[0]));
            const touch = kinds.size > 1 ? -3 : 1; // a legend's own lines lie close
            return across > 0 && down > touch ? [note(`is on "${texts[m].textContent}"`)] : [];
        });
        const cut = box.left < edge.left - 2 || box.right > edge.right + 1;
        return cut ? [...faults, note("is cut off")] : faults;
    });
})"""
BROKEN_NAMES = """() => [...document.querySelectorAll("article td code .pre")]
    .filter((each) => /^\\w+$/.test(each.textContent) && each.getClientRects().length > 1)
    .map((each) => each.textContent)"""
