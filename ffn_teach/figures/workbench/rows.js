// Beside the plane: one row for each unit, expert or depth, and the curve of the loss.
(globalThis.ffnWorkbench ??= {}).rows = (() => {
  "use strict";

  const { times } = ffnNumbers;

  /** A number that fits a cell. */
  function number(value, places = 2) {
    const size = Math.abs(value);
    if (!Number.isFinite(value)) return "–";
    const text = size >= 999.5 ? value.toExponential(0).replace("+", "") : `${+value.toFixed(size >= 99 ? 0 : size >= 9.9 ? places - 1 : places)}`;
    return text.replace("-", "−");
  }

  /** A size to two figures, however small. */
  function figure(size) {
    if (!(size > 0 && size < Infinity)) return number(size);
    if (size >= 0.001 && size < 1000) return size >= 99.5 ? size.toFixed(0) : size.toPrecision(2);
    const [digit, power] = size.toExponential(0).split("e");
    return `${digit}×10${[...`${+power}`].map((each) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[each] ?? "⁻").join("")}`;
  }

  const vector = (values) => `(${[...values].map((value) => number(value)).join(",\u00a0")})`;
  const listed = (noun, places) => `${noun}${places.length > 1 ? "s" : ""} ${places.map((n) => n + 1).join(", ").replace(/,(?!.*,)/, " and")}`;
  const percent = (share) => (Number.isFinite(share) ? `${Math.round(100 * share)}%` : "–");

  // A cell is its text, its look, and how full it is. A column is its title, its note, its
  // width, and a function from a row's number to its cells.
  function tile(value, places) {
    const text = number(value, places), look = `${value < 0 ? "wb-below" : "wb-above"}${text.length > 4 ? " wb-long" : ""}`;
    return [text, look, value && 0.2 + 0.8 * Math.min(Math.abs(value) / 5, 1)];
  }
  const bar = (text, share, look = "wb-above") => [text, `wb-bar ${look}`, Math.min(share, 1) || 0];
  const word = (text) => [text, "wb-word", 0];
  const pair = ({ weight }, u) => [weight.value[u], weight.value[weight.value.length / 2 + u]];

  function ofUnits({ run, settings, plan, token, facts, before }) {
    const { net } = run, { up, gate, down, bent, phi, kept } = net, { h, dh, y } = down;
    const tiles = (values) => values.map((value) => tile(value, settings.bias ? 1 : 2));
    const cut = (u) => !kept[u] && (gate || phi[u]) && ["cut", "wb-cut", 0];
    const most = Math.max(...h.map(Math.abs));
    const columns = {
      reads: ["reads", "row of W₁", 2, (u) => tiles(pair(up, u))],
      bias: ["bias", "b₁", 1, (u) => tiles([up.bias.value[u]])],
      z: ["z", "pre-act.", 1.4, (u) => tiles([bent.z[u]])],
      gate: ["gate", "φ(z)", 1.2, (u) => tiles([phi[u]])],
      up: ["up", "branch", 1.2, (u) => tiles([up.z[u]])],
      h: [gate ? "product" : "h", "activation", 1.8, (u) => [cut(u) || tiles([h[u]])[0]]],
      writes: ["writes", plan.example ? "col. of W₂" : "blue, orange", plan.example ? 2.1 : 2.4, (u) => tiles(pair(down, u))],
      adds: ["adds", "to y", 2, (u) => tiles(pair(down, u).map((w) => w * h[u]))],
      level: ["activation", "for the token x", 4, (u) => [cut(u) || bar(number(h[u], 1), Math.abs(h[u]) / most, h[u] < 0 ? "wb-below" : "wb-above")]],
      share: ["active on", "share of the points", 4, (u) => [facts.shares[u] ? bar(percent(facts.shares[u]), facts.shares[u], "wb-grey") : word(settings.activation === "relu" ? "dead" : "never positive")]],
      dh: ["δh", "from y", 1.2, (u) => tiles([dh[u]])],
      slope: ["slope", "φ′(z)", 1.2, (u) => tiles([net.slope[u]])],
      drow: ["δ row", "δh × slope × x", 2.8, (u) => tiles([...token].map((x) => x * net.dz[u]))],
    };
    const names = plan.columns ?? (gate ? ["z", "gate", "up", "h", "writes"] : ["reads", "bias", "z", "h", "writes"]);
    const output = `y\u00a0=\u00a0${vector(y)}`, verdict = `${y[1] > y[0] ? "orange" : "blue"}, ${percent(Math.max(...ffnNumbers.softmax(y)))} sure`;
    const answer = plan.example ? output : plan.columns ? `the answer is ${verdict}` : `with b₂, ${output}: ${verdict}`;
    const are = (count) => (count === 1 ? "is" : "are");
    let awake = gate || settings.activation === "identity" ? "" : `${facts.active} of ${h.length} ${are(facts.active)} active, and `;
    if (awake && facts.active > settings.top_k) awake = `${facts.active} are active, ${settings.top_k} ${are(settings.top_k)} kept, and `;
    const moved = `The step moved ${facts.movers.length ? listed("line", facts.movers) : "no line"}, and now ${answer}.`;
    return {
      caption: before ? moved : `At x = ${vector(token)}, ${awake}${answer}.`,
      title: "unit",
      rows: times(h.length, (u) => [u + 1, `${plan.example ? `wb-hue-${u}` : facts.shares[u] === 0 ? "wb-dead" : "wb-ink"}${h[u] ? "" : " wb-silent"}`]),
      columns: names.map((name) => columns[name]),
    };
  }

  function ofExperts({ run: { net }, plan, token, facts }) {
    const weight = (e) => net.weights[net.chosen.indexOf(e)];
    const most = Math.max(...facts.load, 2 / facts.load.length);
    const columns = {
      reads: ["router's", "row", 2, (e) => pair(net.router, e).map((w) => tile(w))],
      logit: ["logit", "s", 1.2, (e) => [tile(net.router.z[e], 1)]],
      prob: ["prob.", "for x", 1.4, (e) => [bar(number(net.probs[e]), net.probs[e], "")]],
      weight: ["weight", "for x", 1.6, (e) => [weight(e) === undefined ? word("") : bar(number(weight(e)), weight(e), "")]],
      answer: ["expert's", "answer", 2.2, (e) => [...net.experts[e].down.y].map((y) => (weight(e) === undefined ? word("") : tile(y)))],
      load: ["load", "of all points", 3.4, (e) => [bar(percent(facts.load[e]), facts.load[e] / most, "")]],
      bias: ["bias", "to choose", 2, (e) => [tile(net.balanceBias[e])]],
    };
    const names = plan.columns ?? ["load", "prob", "weight", ...(facts.balancing === "bias" ? ["bias"] : [])];
    return {
      caption: `x = ${vector(token)} goes to ${listed("expert", [...net.chosen])}${plan.example ? `, and y\u00a0=\u00a0${vector(net.y)}` : ""}.`,
      title: "expert",
      rows: times(net.probs.length, (e) => [e + 1, `wb-hue-${e}${plan.example && weight(e) === undefined ? " wb-silent" : ""}`]),
      columns: names.map((name) => columns[name]),
    };
  }

  /** Two ribbons. Each tenfold in the RMS adds the same to the width. */
  function ofDepths({ facts: { signal, gradient } }) {
    const wide = (size) => Math.max(0.01, Math.min(1, 0.7 + 0.11 * Math.log10(size))) || 0;
    const ribbon = (sizes, look) => (n) => {
      const between = (other) => (wide(sizes[n]) + wide(sizes[other] ?? sizes[n])) / 2;
      return [[figure(sizes[n]), `wb-ribbon ${look}`, between(n - 1), between(n + 1)]];
    };
    return {
      caption: `The gradient sets out at ${figure(gradient.at(-1))}, and reaches the input at ${figure(gradient[0])}.`,
      title: "after FFN",
      rows: times(signal.length, (n) => [n || "in", "wb-plain"]),
      columns: [["signal ↓", "RMS", 4, ribbon(signal, "wb-above")], ["gradient ↑", "RMS", 4, ribbon(gradient, "wb-trouble")]],
    };
  }

  const set = (target, name, value) => target[name] === value || (target[name] = value);

  /** Shape the panel, and queue the numbers that the token left in the layer. Returns the caption. */
  function drawRows(panel, scene, lit) {
    const { net } = scene.run;
    const { caption, title, rows, columns } = (net.sublayers ? ofDepths : net.router ? ofExperts : ofUnits)(scene);
    const shape = `${rows.length} ${columns.map(([name, note]) => name + note)}`;
    if (panel.shape !== shape) {
      const spans = columns.map((column) => column[3](0).length), total = columns.reduce((sum, column) => sum + column[2], 0.8);
      const widths = columns.flatMap(([, , width], c) => times(spans[c], () => `<col style="width:${(100 * width) / spans[c] / total}%">`));
      const heads = columns.map(([name, note], c) => `<th scope="col" colspan="${spans[c]}">${name}<small>${note}</small></th>`);
      const row = `<tr><th scope="row"></th>${"<td> </td>".repeat(widths.length)}</tr>`;
      panel.innerHTML = `<table><col>${widths.join("")}<thead><tr><th scope="col"><span class="wb-unseen">${title}</span></th>${heads.join("")}</tr></thead>` +
        `<tbody>${row.repeat(rows.length)}</tbody></table>`;
      panel.style.setProperty("--rows", rows.length);
      Object.assign(panel, { shape, waiting: new Map() });
    }
    [...panel.querySelector("tbody").rows].forEach((row, n) => {
      set(row, "className", `${rows[n][1]}${n === lit ? " wb-lit" : ""}`);
      set(row.cells[0], "textContent", `${rows[n][0]}`);
      panel.waiting.set(row, columns.flatMap((column) => column[3](n)));
    });
    return caption;
  }

  /** Write the numbers of the rows that have waited longest. Laying out all at once would stall a phone. */
  function fillRows({ waiting = new Map() }, most) {
    for (const [row, cells] of [...waiting].slice(0, most)) {
      cells.forEach(([text, look, full, next = 0], c) => {
        const cell = row.cells[c + 1], style = `--full:${full.toFixed(2)};--next:${next.toFixed(2)}`;
        set(cell.firstChild, "data", text);
        set(cell, "className", look);
        if (cell.drawn !== style) cell.style.cssText = cell.drawn = style;
      });
      waiting.delete(row);
    }
    return waiting.size;
  }

  /** The loss against the steps, on a log scale. */
  function drawCurve(element, curve, round) {
    const losses = curve.flatMap(([, ...both]) => both).filter((loss) => loss >= 0);
    const top = Math.ceil(Math.log10(Math.max(1, ...losses)) - 0.2), bottom = Math.floor(Math.log10(Math.max(1e-4, Math.min(0.01, ...losses))));
    const steps = Math.max(round, curve.at(-1)?.[0] ?? 0);
    const height = (loss) => Math.min(100, (100 * (top - Math.log10(loss))) / (top - bottom)).toFixed(1);
    element.querySelectorAll("polyline").forEach((line, n) => {
      const known = curve.filter((each) => Number.isFinite(each[n + 1]));
      line.setAttribute("points", known.map((each) => `${((100 * each[0]) / steps).toFixed(1)},${height(each[n + 1])}`).join(" "));
    });
    const ticks = [top > 3 ? figure(10 ** top) : 10 ** top, (10 ** bottom).toFixed(-bottom), `${steps.toLocaleString("en")} steps`];
    element.querySelectorAll("[data-tick]").forEach((tick, n) => set(tick, "textContent", `${ticks[n]}`));
  }

  return { figure, percent, set, drawRows, fillRows, drawCurve };
})();
