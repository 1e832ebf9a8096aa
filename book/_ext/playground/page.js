// Holds the state, runs the model when it changes, and listens to the controls.
(() => {
  "use strict";

  const { load, read, write, ranked } = ffnPlayground.model;
  const { UNCHANGED, changesOf, keepsOf, readable, fromQuery, toQuery, without, described, lacking, undoing } =
    ffnPlayground.state;
  const { touch, unitAt, unitPast } = ffnPlayground.draw;
  const { part, show, continuations } = ffnPlayground.view;

  const WRITTEN = 48; // characters of continuation, where the context has room
  const TEMPERATURE = 0.7;
  const SLICE = 10; // milliseconds of writing, after which the reader's next key gets its turn

  const root = document.getElementById("pg");
  const { settings, runs } = ffnPlayground.recording;
  const models = new Map(runs.map((run) => [run.variant, load(settings, run)]));
  const tries = [...part("tries").querySelectorAll("button")];
  const invitation = part("link").textContent;
  const suggested = tries.map((button) => fromQuery(button.value, models));
  let scene;
  let suggestion = -1; // the one that the reader started from
  let lent = false; // its changes go when the reader's own text comes
  let dropped = null; // the state whose changes can be put back
  let earlier = null; // the reader's own work, which a suggestion or a link replaced
  let timer;

  // The reader's work is kept for as long as the tab, under a name that its history holds,
  // and as the latest, for a reader who comes back by a link.
  // The address would send the text to a server, so it names a view only until that changes.
  const work = history.state?.playground ?? `ffn-playground-${Date.now()}`;
  const LATEST = "ffn-playground";
  const MAX_KEPT = 100_000; // characters
  const link = (state) => toQuery({ ...state, text: readable(state.text, models.get(state.model).vocabulary).characters.join("") });
  function keep() {
    const stale = new URLSearchParams(location.search).has("text") && link(fromQuery(location.search, models)) !== link(scene.state);
    if (stale || history.state?.playground !== work) {
      history.replaceState({ playground: work }, "", stale ? location.pathname + location.hash : location.href);
    }
    const kept = JSON.stringify({ ...snapshot(), earlier });
    try {
      for (const name of [work, LATEST]) sessionStorage.setItem(name, kept);
    } catch {} // storage is blocked or full: the work lasts as long as the page
  }
  const snapshot = () => ({ query: toQuery({ ...scene.state, text: scene.state.text.slice(-MAX_KEPT) }), suggestion, lent });
  function stored(name) {
    try {
      return JSON.parse(sessionStorage.getItem(name));
    } catch {
      return null;
    }
  }

  /** A run of the model. It reuses what it can of the last: typing adds one step. */
  function run(last, model, tokens, changes, draw) {
    const key = JSON.stringify(changes);
    const known = last?.model === model && last.key === key ? last.steps : [];
    const steps = read(model, tokens, changes, known);
    if (steps.at(-1) === known.at(-1) && last.draw === draw) return last;
    const writer = write(model, steps, changes, WRITTEN, { temperature: draw ? TEMPERATURE : 0, seed: draw });
    return { model, key, draw, steps, writer, written: [] };
  }

  /** Write both continuations, which is nearly all of the work. After `budget` ms, leave the rest for later. */
  function writeOn(budget) {
    clearTimeout(timer);
    const end = performance.now() + budget;
    for (const { writer, written } of scene.after ? [scene.before, scene.after] : []) {
      for (let next; !(next = writer.next()).done; ) {
        written.push(next.value);
        if (performance.now() < end) continue;
        root.dataset.writing = "";
        timer = setTimeout(writeOn, 0, SLICE);
        return;
      }
    }
    delete root.dataset.writing;
    if (scene.after) continuations(scene);
  }

  function sceneOf(state) {
    const model = models.get(state.model);
    const { characters, message } = readable(state.text, model.vocabulary);
    if (!characters.length) return { state, model, characters, message };
    const tokens = characters.map((character) => model.vocabulary.indexOf(character));
    const before = run(scene?.before, model, tokens, UNCHANGED, state.draw);
    const after = described(state).length ? run(scene?.after, model, tokens, changesOf(state), state.draw) : before;
    const at = Math.min(state.at ?? Infinity, tokens.length - 1);
    const unit = state.unit ?? ranked(after.steps[at].layers[state.layer].computed.map(Math.abs))[0];
    const { units: profiles } = runs.find(({ variant }) => variant === state.model);
    return { state, model, characters, message, before, after, at, unit, profiles };
  }

  const sameText = (one, other) => one.text === other.text && one.model === other.model;
  const sameEffect = (one, other) => sameText(one, other) && !lacking(one, other).length && !lacking(other, one).length;

  /** A note's first part describes its own view. Its advice holds while the text and the model do. */
  function notes(state) {
    tries.forEach((button, n) => {
      const [note, exact] = [part(button.dataset.note), sameEffect(suggested[n], state)];
      button.setAttribute("aria-pressed", exact);
      note.hidden = n !== suggestion;
      note.dataset.fits = exact ? "all" : sameText(suggested[n], state) ? "advice" : "nothing";
    });
  }

  /** A key or a slider may be followed at once by another, so it is `hurried`: the continuations come after. */
  function update(change, hurried) {
    scene = sceneOf({ ...scene?.state, ...change });
    show(root, scene);
    writeOn(hurried ? 0 : Infinity);
    notes(scene.state);
    part("link").href = `?${link(scene.state)}#${root.id}`;
    part("link").textContent = invitation;
    // Putting back would undo whatever has been changed since.
    part("put-back").disabled ||= Boolean(dropped && lacking(dropped, scene.state).length);
    keep();
  }

  /** Say which changes the `next` state lacks and `why`, and offer them back. */
  function drop(next, why) {
    const lost = lacking(next, scene.state);
    dropped = lost.length ? scene.state : null;
    const replaced = earlier ? "This view took the place of your own work." : "";
    part("dropped-words").textContent = dropped ? `${why}: ${lost.join("; ")}.` : replaced;
    Object.assign(part("put-back"), { hidden: !dropped && !earlier, disabled: false });
    return next;
  }

  function open(view) {
    const state = fromQuery(view.query, models);
    ({ suggestion, lent } = view);
    part("text").value = state.text;
    update(state);
    drop(scene.state);
  }

  /** Open a view over the reader's work, which can be put back. Trying out a suggestion does not displace that. */
  function replace(old, view) {
    const state = fromQuery(old.query, models);
    const untouched = suggested.some((each) => (earlier ? sameText : sameEffect)(each, state));
    if (!untouched && link(state) !== link(fromQuery(view.query, models))) earlier = old;
    open(view);
  }

  const suggest = (n) => ({ query: tries[n].value, suggestion: n, lent: true });

  /** A link's changes stay, whatever is typed, and no note gives away what they do. */
  function linked(query) {
    const state = fromQuery(query, models);
    return { query, suggestion: described(state).length ? -1 : suggested.findIndex((each) => sameEffect(each, state)), lent: false };
  }

  function hold(value) {
    const { state, unit } = scene;
    const others = without(state.held, state.layer, unit);
    return { unit, held: value === null ? others : [...others, [state.layer, unit, value]] };
  }

  /** `change` gets the control that was used, and returns what to change, if anything. */
  function on(name, type, change) {
    part(name).addEventListener(type, (event) => {
      const wanted = change(event.target, event);
      if (wanted) update(wanted, type === "input");
    });
  }
  // A search's highlight may lie between the pointer and the button.
  const pressed = (change) => (target) => target.closest("button") && change(target.closest("button"));

  on("tries", "click", pressed((button) => replace(snapshot(), suggest(tries.indexOf(button)))));
  on("text", "input", ({ value }) => {
    const why = "Your own text starts without the suggestion's change";
    const state = lent ? drop(undoing(suggested[suggestion], scene.state), why) : scene.state;
    lent = false;
    return { ...state, text: value, at: null };
  });
  on("models", "change", ({ value }) => {
    // Units and experts belong to one model. Blocks and the top k carry over.
    const { state } = scene;
    const keep = keepsOf(models.get(value)).includes(state.keep) ? state.keep : null;
    const next = { ...state, ...UNCHANGED, model: value, unit: null, keep, off: state.off };
    return drop(next, `The ${value} model is built differently, so this was dropped`);
  });
  on("put-back", "click", () => {
    part("text").focus(); // the button is about to go
    if (!dropped) {
      const view = earlier;
      earlier = null;
      return open(view);
    }
    const { model, unit, ...before } = dropped;
    drop(scene.state);
    return { model, unit, ...changesOf(before) };
  });
  on("layers", "change", ({ value }) => ({ layer: +value, unit: null }));
  on("characters", "change", ({ value }) => ({ at: +value }));
  on("strongest", "click", pressed(({ value }) => ({ unit: +value })));

  const select = (unit) => unit >= 0 && unit < scene.model.units && { unit };
  on("hidden", "click", (_, event) => select(unitAt(part("hidden"), scene.model, event)));
  on("hidden", "keydown", (_, event) => {
    const { model, unit: now } = scene;
    const unit = {
      Home: 0,
      End: model.units - 1,
      ArrowLeft: now - 1,
      ArrowRight: now + 1,
      ArrowUp: unitPast(model, now, -1),
      ArrowDown: unitPast(model, now, 1),
    }[event.key];
    if (unit === undefined || event.altKey || event.metaKey) return null;
    event.preventDefault();
    event.stopPropagation(); // the theme turns pages with the arrows
    return select(unit);
  });

  on("hold", "input", ({ value }) => hold(+value));
  on("silence", "click", () => hold(0));
  on("release", "click", () => hold(null));
  on("keep", "input", ({ value }) => ({ keep: keepsOf(scene.model)[value] ?? null }));
  on("top-k", "input", ({ value }) => ({ topK: +value === scene.model.topK ? null : +value }));
  on("experts", "change", ({ value, checked }) => {
    const { closed, layer } = scene.state;
    return { closed: checked ? without(closed, layer, +value) : [...closed, [layer, +value]] };
  });
  on("off", "change", ({ checked }) => {
    const { off, layer } = scene.state;
    return { off: checked ? [...off, layer] : off.filter((its) => its !== layer) };
  });

  on("changes", "click", pressed(({ value }) => {
    part("reset").focus(); // the button that was pressed is about to go
    return described(scene.state)[value].undo;
  }));
  on("reset", "click", () => UNCHANGED);
  on("again", "click", () => ({ draw: scene.state.draw + 1 }));
  on("likeliest", "change", ({ checked }) => ({ draw: checked ? 0 : 1 }));
  on("link", "click", (link, event) => {
    event.preventDefault();
    history.replaceState(history.state, "", link.href);
    link.textContent = "The link is in the address bar";
    navigator.clipboard?.writeText(link.href).then(
      () => (link.textContent = "Link copied"),
      () => {}, // refused: the address bar still has it
    );
  });

  addEventListener("popstate", keep); // only the place on the page has changed
  touch.addEventListener("change", () => show(root, scene));
  addEventListener("beforeprint", () => writeOn(Infinity));

  const own = history.state?.playground && stored(work), kept = own || stored(LATEST);
  earlier = kept?.earlier ?? null;
  if (own || !new URLSearchParams(location.search).has("text")) open(kept ?? suggest(0));
  else replace(kept ? { ...kept, earlier: undefined } : suggest(0), linked(location.search));
})();
