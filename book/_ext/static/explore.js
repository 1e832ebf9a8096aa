// Draws the explorers that ffn_teach/display/static.py writes into a page.
// Nothing is parsed, and plotly is not started, until the reader nears a chart.
(() => {
  "use strict";

  const CONFIG = { displayModeBar: false, typesetMath: false };
  const NARROW = 560; // pixels: below this, panels go one above another
  const NEAR = "300px 0px";
  const PAPER = { width: 620, ink: "#222222", background: "#ffffff" };
  const SVG = "http://www.w3.org/2000/svg";
  const html = document.documentElement;
  let printing = false;

  // Plotly's file arrives in the background, and is run only here. That way a page
  // that is printed can start it at once: printing waits for no download.
  const plotly = () => (window.Plotly ??= window.startPlotly?.());
  const arrival = new Promise((resolve) => {
    const script = document.getElementById("ffn-plotly");
    if (window.startPlotly || !script) return resolve();
    script.addEventListener("load", resolve);
    addEventListener("load", resolve); // even if it failed
  });
  const pause = () => new Promise((resolve) => setTimeout(resolve));

  // Inside a part, [n] stands for part n. Plotly edits its input, so this copies.
  function expand(parts, place) {
    const value = (item) => (Array.isArray(item) ? expand(parts, item[0]) : item);
    const part = parts[place];
    if (Array.isArray(part)) return part.map(value);
    return Object.fromEntries(Object.entries(part).map(([k, v]) => [k, value(v)]));
  }

  function fitted(layout, entries, { width, height, ink, background }) {
    layout.width = width;
    layout.height ??= 400;
    layout.paper_bgcolor = layout.plot_bgcolor = background;
    layout.font = { ...layout.font, color: ink };
    const panels = layout.grid?.columns ?? 1;
    if (width < NARROW && panels > 1) {
      const each = Math.max(230, layout.height - 70);
      Object.assign(layout.grid, { rows: panels, columns: 1, ygap: 95 / each });
      layout.height = panels * each + 50;
      // The legend may take a second line, or a third.
      if (layout.margin?.t) layout.margin.t += entries > 4 ? 41 : 22;
    }
    layout.height = height ?? layout.height;
    return layout;
  }

  // SVG text does not wrap. A word wider than the line is broken too.
  function wrapped(text, font, width) {
    const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font });
    const fits = (line) => ruler.measureText(line.trimEnd()).width <= width;
    const lines = [""];
    for (const word of text.match(/\S+\s*/g) ?? [])
      for (const piece of fits(word) ? [word] : word)
        if (fits(lines.at(-1) + piece)) lines[lines.length - 1] += piece;
        else lines.push(piece);
    return lines.filter(Boolean);
  }

  // A picture, under some paragraphs of plain text.
  function headed({ svg, width, height }, paragraphs) {
    const [family, leading, margin] = ["Helvetica, Arial, sans-serif", 20, 10];
    const file = document.implementation.createDocument(SVG, "svg");
    const set = (element, attributes) => {
      for (const pair of Object.entries(attributes)) element.setAttribute(...pair);
      return element;
    };
    const add = (tag, attributes) =>
      file.documentElement.appendChild(set(file.createElementNS(SVG, tag), attributes));
    // Another program may fall back on DejaVu Sans or Verdana, which are a fifth wider.
    const lines = paragraphs.flatMap((text) => wrapped(text, `14px ${family}`, 0.78 * width));
    const top = lines.length * leading + margin;
    const viewBox = `0 0 ${width} ${top + height}`;
    set(file.documentElement, { width, height: top + height, viewBox });
    add("rect", { width, height: top + height, fill: PAPER.background });
    lines.forEach((line, n) => {
      const style = `font-family: ${family}; font-size: 14px; fill: ${PAPER.ink}`;
      add("text", { x: margin, y: (n + 1) * leading, style }).textContent = line;
    });
    const picture = new DOMParser().parseFromString(svg, "image/svg+xml").documentElement;
    picture.removeAttribute("style");
    file.documentElement.append(set(picture, { y: top, width, height, color: PAPER.ink }));
    return new XMLSerializer().serializeToString(file);
  }

  // The controls, the readout and the address. A subclass has refresh, respond and picture.
  class Explorer {
    #payload;

    constructor(root) {
      this.root = root;
      this.fields = [...root.querySelectorAll("input, select")];
      this.opening = this.fields.map((field) => field.value);
      this.plot = root.querySelector(".ffn-plot");
      this.readout = root.querySelector(".ffn-readout");
      this.link = root.querySelector(".ffn-link");
      this.invitation = this.link.textContent;

      root.addEventListener("input", () => {
        this.describe();
        this.respond();
      });
      // A view that has an address keeps its place in the history, for Back.
      root.addEventListener("change", () =>
        remember(this.addressed ? `${location.pathname}#${root.id}` : null),
      );
      this.link.addEventListener("click", (event) => this.share(event));
      root.querySelector(".ffn-save").addEventListener("click", () => this.save());
      for (const button of root.querySelectorAll(".ffn-step"))
        button.addEventListener("click", () => this.step(+button.value));
      root.addEventListener("ffn-step", (event) => this.step(event.detail));
    }

    // Moves the control called "step", or else the one in use, or else the first.
    step(by) {
      const { fields } = this;
      const field =
        fields.find((each) => each.name === "step") ??
        fields.find((each) => each === document.activeElement) ??
        fields[0];
      const places = field.length ?? +field.max + 1; // after the last comes the first
      field.value = (+field.value + by + places) % places;
      for (const type of ["input", "change"])
        field.dispatchEvent(new Event(type, { bubbles: true }));
    }

    get payload() {
      return (this.#payload ??= JSON.parse(this.root.querySelector("script").text));
    }

    get labels() {
      return this.fields.map((field, n) => this.payload.labels[n][field.value]);
    }

    get state() {
      const { labels, states } = this.payload;
      return states[this.fields.reduce((at, f, n) => at * labels[n].length + +f.value, 0)];
    }

    get addressed() {
      const given = new URLSearchParams(location.search);
      const named = location.hash === this.link.hash;
      return named && this.fields.some((field) => given.has(field.name));
    }

    // A link holds labels, not places, so it outlives a change to the grid.
    set(query) {
      if (query === this.link.search) return;
      const given = new URLSearchParams(query);
      this.fields.forEach((field, n) => {
        const place = this.payload.labels[n].indexOf(given.get(field.name));
        field.value = place < 0 ? this.opening[n] : place;
      });
      this.describe();
      this.refresh();
    }

    describe() {
      const { labels, fields } = this;
      fields.forEach((field, n) => {
        if (field.type !== "range") return;
        field.nextElementSibling.textContent = labels[n];
        field.setAttribute("aria-valuetext", labels[n]);
      });
      this.readout.textContent = this.payload.parts[this.state].readout;
      const settings = new URLSearchParams(fields.map((field, n) => [field.name, labels[n]]));
      this.link.href = `?${settings}#${this.root.id}`;
      this.link.textContent = this.invitation;
    }

    share(event) {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return; // a new tab
      event.preventDefault();
      const { link } = this;
      const another = explorers.some((each) => each !== this && each.addressed);
      history[another ? "pushState" : "replaceState"](views(), "", link.href);
      link.textContent = "The link is in the address bar";
      navigator.clipboard?.writeText(link.href).then(
        () => (link.textContent = "Link copied"),
        () => {}, // refused: the address bar still has it
      );
    }

    async save() {
      const { labels } = this;
      const settings = this.fields.map((f, n) => `${f.labels[0].textContent}: ${labels[n]}`);
      const paragraphs = [settings.join("; "), this.readout.textContent];
      const svg = headed(await this.picture(), paragraphs);
      Object.assign(document.createElement("a"), {
        href: URL.createObjectURL(new Blob([svg], { type: "image/svg+xml" })),
        download: `${this.root.id.replace("explore-", "")}.svg`,
      }).click();
    }
  }

  class Chart extends Explorer {
    near = false;
    #drawn; // the state and medium of the plot as it stands

    constructor(root) {
      super(root);
      new ResizeObserver(() => this.refresh()).observe(this.plot);
      new IntersectionObserver(
        (entries) => {
          this.near = entries.at(-1).isIntersecting;
          this.refresh();
        },
        { rootMargin: NEAR },
      ).observe(this.plot);
    }

    describe() {
      super.describe();
      const caption = this.root.querySelector("figcaption").textContent;
      this.plot.setAttribute("aria-label", this.readout.textContent || caption);
    }

    respond() {
      if (plotly()) this.draw();
      else arrival.then(() => this.draw());
    }

    // A series that the reader hid stays hidden, for as long as the legend is the same.
    figure(medium) {
      const { data, layout } = expand(this.payload.parts, this.state);
      const legend = (traces) => traces.filter((t) => t.name && t.showlegend !== false);
      const [before, now] = [legend(this.plot.data ?? []), legend(data)];
      if (before.length === now.length && now.every((t, n) => t.name === before[n].name))
        now.forEach((trace, n) => {
          if (!before[n].visible) return;
          const group = data.filter((t) => t.legendgroup && t.legendgroup === trace.legendgroup);
          for (const each of [trace, ...group]) each.visible = before[n].visible;
        });
      return { data, layout: fitted(layout, now.length, medium), config: CONFIG };
    }

    // Presented, it is drawn small and magnified, so that its text and lines grow too.
    get room() {
      const { clientWidth: width, clientHeight: height } = this.plot;
      if (!this.root.matches(".ffn-presented")) return { width };
      const designed = parseFloat(this.plot.style.getPropertyValue("--wide"));
      const scale = Math.max(1, Math.min(width / PAPER.width, height / designed));
      return { width: width / scale, height: height / scale, scale };
    }

    draw() {
      const ink = getComputedStyle(this.plot).color;
      const screen = { ...this.room, ink, background: "rgba(0,0,0,0)" };
      const medium = printing ? PAPER : screen;
      const wanted = JSON.stringify([this.state, medium]);
      if (!plotly() || !medium.width || wanted === this.#drawn) return;
      this.#drawn = wanted;
      this.plot.style.setProperty("--scale", medium.scale ?? 1);
      const figure = this.figure(medium);
      Plotly.react(this.plot, figure);
      // With these, the print styles can shrink the plot to any paper.
      const { width, height } = figure.layout;
      this.plot.style.setProperty("--shape", `${width} / ${height}`);
      for (const svg of this.plot.querySelectorAll(".main-svg"))
        svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
    }

    // Starting plotly and drawing are separate tasks, so input gets in between them.
    async refresh() {
      await arrival;
      for (const step of [plotly, () => this.draw()]) {
        await pause();
        if (this.near && !printing) step();
      }
    }

    async picture() {
      await arrival;
      const figure = this.figure(PAPER);
      const { width, height } = figure.layout;
      const options = { format: "svg", width, height, imageDataOnly: true };
      return { svg: await plotly().toImage(figure, options), width, height };
    }
  }

  class Drawing extends Explorer {
    get svg() {
      return expand(this.payload.parts, this.state).svg.flat().join("");
    }

    get groups() {
      return [...this.plot.querySelectorAll("[data-name]")].map((group) => {
        const { x, y, width, height } = group.getBBox();
        return { group, x, y, width, height, opacity: group.getAttribute("opacity") ?? 1 };
      });
    }

    refresh() {
      this.plot.innerHTML = this.svg;
    }

    // A named group glides from where it was, unless it has also changed its shape.
    respond() {
      const before = new Map(this.groups.map((each) => [each.group.dataset.name, each]));
      this.refresh();
      if (matchMedia("(prefers-reduced-motion: reduce)").matches) return;
      for (const now of this.groups) {
        const was = before.get(now.group.dataset.name) ?? { ...now, opacity: 0 };
        const alike = Math.hypot(was.width - now.width, was.height - now.height) < 2;
        const [x, y] = alike ? [was.x - now.x, was.y - now.y] : [0, 0];
        if (!x && !y && was.opacity === now.opacity) continue;
        const from = { offset: 0, opacity: was.opacity, transform: `translate(${x}px, ${y}px)` };
        now.group.animate([from], { duration: 250, easing: "ease-out" });
      }
    }

    picture() {
      const { width, height } = this.plot.firstChild.viewBox.baseVal;
      return { svg: this.svg, width: PAPER.width, height: (PAPER.width * height) / width };
    }
  }

  const explorers = [...document.querySelectorAll(".ffn-explore")].map((root) =>
    root.querySelector(".ffn-drawing") ? new Drawing(root) : new Chart(root),
  );
  const charts = explorers.filter((each) => each instanceof Chart);

  // Each entry in the browser's history holds the settings of every explorer.
  const views = () => ({
    explorers: Object.fromEntries(explorers.map((each) => [each.root.id, each.link.search])),
  });
  function remember(newAddress) {
    if (newAddress) history.pushState(views(), "", newAddress);
    else history.replaceState(views(), "");
  }
  function restore() {
    const kept = history.state?.explorers;
    for (const each of explorers)
      if (each.addressed) each.set(location.search);
      else if (kept?.[each.root.id]) each.set(kept[each.root.id]);
      else if (each.root.dataset.view) each.set(each.root.dataset.view); // on a slide
    remember();
  }
  const returning = history.state?.explorers;
  restore();
  addEventListener("popstate", restore);
  // A smooth scroll to the view would wake every explorer on the way.
  if (!returning)
    document.querySelector(".ffn-explore:target")?.scrollIntoView({ behavior: "instant" });

  new MutationObserver(() => charts.forEach((each) => each.refresh())).observe(html, {
    attributeFilter: ["data-theme"],
  });
  // Drawn again afterwards, or each would keep the paper's height.
  for (const type of ["beforeprint", "afterprint"])
    addEventListener(type, () => {
      printing = type === "beforeprint";
      charts.forEach((each) => each.draw());
    });
})();
