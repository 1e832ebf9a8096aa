// How a scene travels: in a link, and over a reload. Neither is trusted on its way back.
(globalThis.ffnWorkbench ??= {}).keeping = (() => {
  "use strict";

  const { encode, decode } = ffnWorkbench.points;
  const SEEDS = 9999;

  function toQuery({ plan, settings, token, painted, points }) {
    const pairs = Object.keys(plan.controls).filter((name) => name !== "brush").map((name) => [name, settings[name]]);
    if (!plan.example) pairs.push(["seed", settings.seed]);
    pairs.push(["token", token.join("_")]);
    if (painted) pairs.push(["painted", encode(points)]);
    return `?${new URLSearchParams(pairs)}`;
  }

  const seedOf = (text) => (/^\d+$/.test(text) && +text >= 1 && +text <= SEEDS ? +text : null);

  /** The scene that a link asks for, and the names of the values that it had to ignore. */
  function fromQuery(plan, query) {
    const given = new URLSearchParams(query), ignored = [], settings = {};
    function take(name, parse) {
      const value = given.has(name) ? (parse(given.get(name)) ?? null) : undefined;
      if (value === null) ignored.push(name);
      return value;
    }
    for (const [name, { values }] of Object.entries(plan.controls)) {
      settings[name] = take(name, (text) => values.find((value) => `${value}` === text)) ?? plan.settings[name];
    }
    settings.seed = take("seed", seedOf) ?? plan.settings.seed;
    const scene = new ffnWorkbench.Scene(plan, settings);
    const token = take("token", (text) => {
      const pair = text.split("_").map((part) => parseFloat(part));
      return pair.length === 2 && pair.every((value) => Math.abs(value) <= plan.extent) ? pair : null;
    });
    if (token) scene.token.set(token);
    const points = plan.controls.brush && take("painted", decode);
    if (points) scene.setPoints(points);
    return { scene, ignored };
  }

  /** Every array that training changes. */
  const arraysOf = ({ runs, target }) => [
    ...runs.flatMap((run) => run.parameters.flatMap(({ value, mean, square }) => [value, mean, square])),
    ...runs.flatMap((run) => run.mixtures.map(({ balanceBias }) => balanceBias)),
    target ?? [],
  ];
  const sizeOf = (arrays) => arrays.reduce((sum, { length }) => sum + length, 0);

  /** The whole of the reader's work, as text. */
  function pack(scene) {
    const arrays = arraysOf(scene), numbers = new Float32Array(sizeOf(arrays));
    arrays.reduce((at, array) => (numbers.set(array, at), at + array.length), 0);
    const bytes = new Uint8Array(numbers.buffer);
    const text = ffnNumbers.times(Math.ceil(bytes.length / 8192), (n) => String.fromCharCode.apply(null, bytes.subarray(8192 * n, 8192 * (n + 1))));
    const { met, curve, edited, run: { steps, adjusted, fewestUsed } } = scene;
    const progress = { steps, adjusted, fewestUsed: Math.min(fewestUsed, 99) };
    return JSON.stringify({ query: toQuery(scene), numbers: btoa(text.join("")), met, curve, edited, progress });
  }

  /** The scene that was packed. If its model no longer fits, only its settings and points. */
  function unpack(plan, text) {
    const { query, numbers, met, curve, edited, progress } = JSON.parse(text);
    const { scene } = fromQuery(plan, query);
    const arrays = arraysOf(scene), letters = atob(numbers), bytes = new Uint8Array(letters.length);
    if (bytes.length !== 4 * sizeOf(arrays)) return scene;
    for (let n = 0; n < bytes.length; n++) bytes[n] = letters.charCodeAt(n);
    const values = new Float32Array(bytes.buffer);
    let at = 0;
    for (const array of arrays) for (let n = 0; n < array.length; n++) array[n] = values[at++];
    for (const run of scene.runs) Object.assign(run, progress);
    return Object.assign(scene, { met: scene.met.map((_, n) => met[n] === true), curve, edited });
  }

  return { seedOf, toQuery, fromQuery, pack, unpack };
})();
