// Writes one state, and the model's two runs on it, into the panel. It changes no state.
(globalThis.ffnPlayground ??= {}).view = (() => {
  "use strict";

  const { softmax, ranked, loss, unitOf, pushes } = ffnPlayground.model;
  const { visible, keepsOf, described } = ffnPlayground.state;
  const { element, largest, number, percent, vector, grid, row, chance } = ffnPlayground.draw;

  const ROWS = 6; // of likely characters
  const part = (name) => document.getElementById(`pg-${name}`);
  const say = (name, ...content) => part(name).replaceChildren(...content);
  const token = (text) => element("span", { class: "pg-token" }, visible(text));
  const spaced = (nodes) => nodes.flatMap((node) => [node, " "]);
  const spoken = (character) => ({ " ": "space", "\n": "line break" })[character] ?? character;

  function slider(name, { min = 0, max, value, words }) {
    Object.assign(part(name), { min, max, value });
    part(name).setAttribute("aria-valuetext", words);
    say(`${name}-words`, words);
  }

  function characters({ state, characters: text, at, unit, after }) {
    const strip = part("characters");
    while (strip.children.length > text.length) strip.lastChild.remove();
    while (strip.children.length < text.length) {
      const radio = element("input", { type: "radio", name: "pg-at", value: strip.children.length });
      strip.append(element("label", {}, radio, element("span")));
    }
    const values = after.steps.map((step) => step.layers[state.layer].computed[unit]);
    const scale = largest(values) || 1;
    text.forEach((character, n) => {
      const [radio, face] = strip.children[n].children;
      radio.checked = n === at;
      radio.setAttribute("aria-label", `${spoken(character)}, activation ${number(values[n])}`);
      if (face.textContent !== visible(character)) face.textContent = visible(character); // or it is laid out again
      const colour = values[n] < 0 ? "--pg-below" : "--pg-above";
      face.style.background = `rgb(var(${colour}) / ${((0.45 * Math.abs(values[n])) / scale).toFixed(3)})`;
    });
    say("shading", `The shading is the activation of unit ${unit} in block ${state.layer}.`);
  }

  function router({ state, model }, { probabilities, weights, chosen }) {
    [...part("experts").children].forEach((card, expert) => {
      const [box, , track, probability, weight] = card.children;
      box.checked = !state.closed.some(([layer, n]) => layer === state.layer && n === expert);
      track.firstChild.style.height = `${100 * probabilities[expert]}%`;
      probability.textContent = percent(probabilities[expert]);
      weight.textContent = chosen.includes(expert) ? `×${number(weights[expert], 2)}` : "";
      card.classList.toggle("pg-picked", chosen.includes(expert));
    });
    const topK = state.topK ?? model.topK;
    slider("top-k", { min: 1, max: model.experts, value: topK, words: `${topK} of ${model.experts}` });
  }

  function hiddenUnits({ state, model, unit }, now, was) {
    const small = { thin: true, chosen: unit };
    if (model.gated) grid(part("gate"), model, now.gate, { ...small, scale: largest(now.gate) });
    if (!model.experts) grid(part("up"), model, now.up, { ...small, scale: largest(now.up) });

    // Scaled to the units' own values: one held high would wash out all the others.
    const scale = largest(now.computed, was.hidden) || 1;
    const units = [...now.hidden.keys()];
    grid(part("hidden"), model, now.hidden, {
      scale,
      lost: units.filter((n) => !now.hidden[n] && Math.abs(was.hidden[n]) > scale / 20),
      held: state.held.filter(([layer]) => layer === state.layer).map(([, n]) => n),
      chosen: unit,
    });
    const active = units.filter((n) => now.hidden[n]).length;
    const rest = model.gated ? "are not zero. One too small to print is left blank" : "are active, and the rest are silent";
    say("active", `${active} of ${model.units} ${rest}.`);
    part("hidden").setAttribute("aria-valuemax", model.units - 1);
    part("hidden").setAttribute("aria-valuenow", unit);
    part("hidden").setAttribute("aria-valuetext", `unit ${unit}, activation ${number(now.hidden[unit])}`);

    const strongest = ranked(now.computed.map(Math.abs));
    [...part("strongest").children].forEach((button, n) => {
      button.value = button.textContent = strongest[n];
      button.setAttribute("aria-label", `unit ${strongest[n]}`);
      button.setAttribute("aria-pressed", strongest[n] === unit);
    });
    const keeps = keepsOf(model);
    const value = state.keep ? keeps.indexOf(state.keep) : keeps.length;
    slider("keep", { max: keeps.length, value, words: state.keep ? `top ${state.keep}` : "all" });
  }

  function oneUnit({ state, model, unit, profiles }, now) {
    const { peak, reads } = profiles[state.layer][unit];
    const held = state.held.find(([layer, n]) => layer === state.layer && n === unit);
    const [own, expert] = [now.computed[unit], Math.floor(unit / model.expertUnits)];
    let value = number(own);
    if (model.gated) value = `gate ${number(now.gate[unit], 2)} × up ${number(now.up[unit])} = ${value}`;
    if (!now.routing.chosen.includes(expert)) value = `nothing: expert ${expert} was not chosen`;
    else if (held) value += `, held at ${number(held[2])}`;
    else if (own && !now.hidden[unit]) value += `, cut to 0`;
    say("unit-name", `Unit ${unit}`, model.experts ? ` (E${expert})` : "");
    say("unit-value", value);
    const weights = unitOf(model, state.layer, unit, now.input);
    const score = [weights.reads, now.routing.chosen.includes(expert) ? weights.score : null];
    const [reading, scoring, valuing] = model.gated
      ? [["reads", "two rows"], ["gate", "up"], ["activation", "product"]]
      : [["reads", "row of W₁"], ["pre-act.", "z"], ["activation", "φ(z)"]];
    if (now.hidden[unit] !== own) valuing[1] = held ? "held" : "cut";
    row(part("unit-row"), {
      readings: model.gated ? [[weights.gateReads, now.gate[unit]], score] : [score],
      headings: [reading, scoring, valuing, ["writes", "column of W₂"]],
      value: now.hidden[unit],
      writes: weights.writes,
    });
    const endings = reads.map(([ending, mean]) => element("span", {}, token(ending), `\u00a0${number(mean)}`));
    say("unit-reads", ...(reads.length ? spaced(endings) : ["no common ending"]));
    say("unit-peak", `${number(peak)} in size, on the training text`);

    // Rare characters have large, barely trained logits, and would crowd out the rest.
    // Those in the first block's recorded endings are all common.
    const towards = ranked(pushes(model, state.layer, unit)).map((n) => model.vocabulary[n]);
    const usual = new Set(profiles[0].map((each) => each.reads.map(([ending]) => ending).join("")).join(""));
    const common = towards.filter((character) => usual.has(character));
    say("unit-pushes", ...spaced(common.slice(0, 3).map(token)), "and against ", ...spaced(common.slice(-3).reverse().map(token)));

    const max = Math.max(30, Math.ceil(peak), Math.abs(held?.[2] ?? 0));
    const words = held ? number(held[2]) : "free";
    slider("hold", { min: model.gated ? -max : 0, max, value: held?.[2] ?? own, words });
    part("release").setAttribute("aria-disabled", !held);
  }

  function flow(scene) {
    const { state, model, characters: text, at, before, after } = scene;
    const [now, was] = [after, before].map(({ steps }) => steps[at].layers[state.layer]);
    const moved = (stage) => (now[stage].some((value, n) => value !== was[stage][n]) ? was[stage] : null);
    say("followed", token(text[at]), ` through block ${state.layer}`);
    vector(part("input"), now.input, moved("input"));
    if (model.experts) router(scene, now.routing);
    hiddenUnits(scene, now, was);
    oneUnit(scene, now);
    vector(part("output"), now.output, moved("output"));
    say("share", number(Math.hypot(...now.output) / Math.hypot(...now.stream), 2));
    part("off").checked = state.off.includes(state.layer);
  }

  function prediction({ model, characters: text, at, before, after }) {
    const [was, now] = [before, after].map(({ steps }) => softmax(steps[at].logits));
    const shown = ranked(now.map((share, n) => Math.max(share, was[n]))).slice(0, ROWS);
    const rows = shown.map((n) =>
      element(
        "tr",
        {},
        element("th", { scope: "row" }, token(model.vocabulary[n])),
        chance(was[n], "pg-before"),
        chance(now[n], "pg-after"),
      ),
    );
    say("chances", ...rows);
    say("so-far", token((at >= 12 ? "…" : "") + text.slice(0, at + 1).slice(-12).join("")));

    const losses = [before, after].map(({ steps }) => loss(steps));
    ["before", "after"].forEach((side, n) => say(`loss-${side}`, losses[n] === null ? "none" : number(losses[n], 2)));
  }

  /** What both runs wrote, and the summary that a phone keeps in sight. */
  function continuations({ model, characters: text, at, before, after }) {
    const [was, now] = [before, after].map(({ steps }) => softmax(steps[at].logits));
    const [old, written] = [before, after].map((run) => run.written.map((n) => model.vocabulary[n]));
    const parting = written.findIndex((character, n) => character !== old[n]);
    const same = parting < 0 ? written.length : parting;
    const shownText = (some) => some.join("").replaceAll("\n", "↵");
    const lead = () => element("span", { class: "pg-muted" }, (text.length > 8 ? "…" : "") + shownText(text.slice(-8)));
    const continuation = (some, marked) => [
      lead(),
      element("b", {}, shownText(some.slice(0, marked)), element("mark", {}, shownText(some.slice(marked)))),
    ];
    say("written-before", ...continuation(old, old.length));
    say("written-after", ...continuation(written, same));

    const [first, leader] = [ranked(was)[0], ranked(now)[0]];
    const summary = [token(model.vocabulary[first]), ` ${percent(was[first])}`];
    if (after !== before) summary.push(` → ${percent(now[first])}`);
    if (leader !== first) summary.push(", now ", token(model.vocabulary[leader]), ` ${percent(now[leader])}`);
    say("summary", element("span", {}, "Next: ", ...summary), element("span", { class: "pg-written" }, ...continuation(written, same)));
  }

  function changes({ state }) {
    const all = described(state);
    const undo = ({ words }, n) =>
      element("button", { type: "button", value: n, "aria-label": `Undo: ${words}` }, `${words} ×`);
    say("changes", ...(all.length ? all.map(undo) : ["None yet, so before and after agree."]));
    part("reset").setAttribute("aria-disabled", !all.length);
    part("likeliest").checked = !state.draw;
  }

  /** `scene.after` is missing when there is nothing to read. */
  function show(root, scene) {
    const { state, message } = scene;
    root.dataset.model = state.model;
    for (const name of ["model", "layer"]) {
      root.querySelector(`[name="pg-${name}"][value="${state[name]}"]`).checked = true;
    }
    if (part("message").textContent !== message) say("message", message); // or it is read out again
    root.querySelectorAll(".pg-live").forEach((each) => (each.hidden = !scene.after));
    if (scene.after) [characters, flow, prediction, changes].forEach((draw) => draw(scene));
  }

  return { part, show, continuations };
})();
