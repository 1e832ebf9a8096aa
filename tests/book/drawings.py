"""What every drawing must be on a dark phone, in every state that it has."""

FAULTS = """() => {
    const faults = new Set();
    const levels = (colour) => colour.match(/\\d+/g).slice(0, 3).map(Number);
    const paper = levels(getComputedStyle(document.body).backgroundColor);
    const light = (rgb) => rgb.reduce((sum, level, n) =>
        sum + [0.2126, 0.7152, 0.0722][n] * ((level / 255 + 0.055) / 1.055) ** 2.4, 0.05);
    function contrast(text, ink) {
        let depth = text.getAttribute("fill-opacity") ?? 1;
        for (let each = text; !each.matches("svg"); each = each.parentElement)
            depth *= each.getAttribute("opacity") ?? 1;
        return light(ink.map((level, n) => depth * level + (1 - depth) * paper[n])) / light(paper);
    }
    function look(svg, name) {
        const edge = svg.getBoundingClientRect();
        const scale = edge.width / svg.viewBox.baseVal.width;
        const texts = [...svg.querySelectorAll("text")].filter((t) => t.textContent.trim());
        const boxes = texts.map((text) => text.getBoundingClientRect());
        if (!svg.getAttribute("aria-label")) faults.add(`${name} has no alternative`);
        const ink = levels(getComputedStyle(svg).color);
        boxes.forEach((box, n) => {
            const note = (fault) => faults.add(`${name}: "${texts[n].textContent}" ${fault}`);
            if (texts[n].getAttribute("font-size") * scale < 10) note("is too small");
            if (contrast(texts[n], ink) < 4.5) note("is too faint");
            const beyond = Math.max(edge.left - box.left, box.right - edge.right,
                edge.top - box.top - 2, box.bottom - edge.bottom - 2);
            if (beyond > 1) note("is cut off");
            // A line's box is taller than its letters, so boxes may touch a little.
            boxes.slice(0, n).forEach((other, m) => {
                const across = Math.min(box.right, other.right) - Math.max(box.left, other.left);
                const down = Math.min(box.bottom, other.bottom) - Math.max(box.top, other.top);
                if (across > 1 && down > 4) note(`is on "${texts[m].textContent}"`);
            });
        });
    }
    for (const svg of document.querySelectorAll(".ffn-figure .ffn-drawing"))
        if (svg.checkVisibility()) look(svg, svg.nextSibling.textContent.slice(0, 30));
    for (const root of document.querySelectorAll(".ffn-explore:has(.ffn-drawing)")) {
        if (!root.checkVisibility()) continue;
        const fields = [...root.querySelectorAll("input, select")];
        const tops = new Set();
        (function each([field, ...rest]) {
            if (!field) {
                root.dispatchEvent(new Event("input"));
                const svg = root.querySelector(".ffn-drawing");
                tops.add(svg.getBoundingClientRect().top - root.getBoundingClientRect().top);
                return look(svg, root.id);
            }
            const opening = field.value;
            for (let n = 0; n < (field.length ?? +field.max + 1); n++) {
                field.value = n;
                each(rest);
            }
            field.value = opening;
        })(fields);
        root.dispatchEvent(new Event("input"));
        if (Math.max(...tops) - Math.min(...tops) > 1) faults.add(`${root.id} jumps`);
    }
    return [...faults];
}"""


def check_drawings(page):
    assert page.evaluate(FAULTS) == []
