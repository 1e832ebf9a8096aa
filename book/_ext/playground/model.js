// The book's TinyTransformer, one token at a time. Pure functions: no page, no state.
//
// `changes` holds the reader's interventions, and any of its keys may be left out:
//   keep      in every FFN, or every expert, keep this many hidden values
//   topK      in every MoE, choose this many experts
//   held      [layer, unit, value]: hold a unit at a value, at every token
//   closed    [layer, expert]: the router may not choose it
//   off       layers whose FFN adds nothing
(globalThis.ffnPlayground ??= {}).model = (() => {
  "use strict";

  const { times, dice, softmax, largest, standardise } = ffnNumbers;
  const NEGLIGIBLE = 20; // a score this far below the best has under 3e-9 of its weight

  function unpack({ int8, scale }) {
    const bytes = atob(int8);
    const values = new Float32Array(bytes.length);
    for (let n = 0; n < bytes.length; n++) values[n] = ((bytes.charCodeAt(n) << 24) >> 24) * scale;
    return values;
  }

  /** A model, from the recording's settings and one of its runs. */
  function load(settings, run) {
    const part = (name) => {
      const [weight, bias] = [run.weights[`${name}.weight`], run.weights[`${name}.bias`]];
      return weight && { weight: unpack(weight), bias: bias && unpack(bias), rows: weight.shape[0] };
    };
    const dense = (name) => ({
      up: part(`${name}.w_1`),
      gate: part(`${name}.w_1_gate`),
      down: part(`${name}.w_2`),
    });
    const { d_model: width, n_heads: heads, n_layers, context } = settings.model;
    const blocks = times(n_layers, (n) => {
      const ffn = `blocks.${n}.feed_forward.ffn`;
      const router = part(`${ffn}.gate`);
      return {
        attentionNorm: part(`blocks.${n}.attention.norm`),
        qkv: part(`blocks.${n}.attention.ffn.qkv`),
        out: part(`blocks.${n}.attention.ffn.out`),
        norm: part(`blocks.${n}.feed_forward.norm`),
        router,
        // A dense FFN is one expert that is always chosen.
        experts: router ? times(router.rows, (e) => dense(`${ffn}.experts.${e}`)) : [dense(ffn)],
      };
    });
    const { experts, router } = blocks[0];
    return {
      width,
      heads,
      context,
      blocks,
      vocabulary: run.vocabulary,
      gated: Boolean(experts[0].gate),
      experts: router ? experts.length : 0,
      topK: router ? settings.experts.top_k : 1,
      expertUnits: experts[0].up.rows,
      units: experts.length * experts[0].up.rows,
      tokens: part("token_embedding").weight,
      positions: part("position_embedding").weight,
      finalNorm: part("final_norm"),
      head: part("head"),
    };
  }

  // Plain loops throughout: a typed array's `map` is several times slower.
  function add(a, b, scale = 1) {
    const sum = new Float64Array(a.length);
    for (let n = 0; n < a.length; n++) sum[n] = a[n] + scale * b[n];
    return sum;
  }

  /** One expert's first half: ReLU of `up`, or SiLU of the gate times `up`. */
  function activate(expert, x) {
    const up = linear(expert.up, x);
    const gate = expert.gate && linear(expert.gate, x);
    const computed = new Float64Array(up.length);
    for (let n = 0; n < up.length; n++) {
      if (gate) gate[n] /= 1 + Math.exp(-gate[n]);
      computed[n] = gate ? gate[n] * up[n] : Math.max(up[n], 0);
    }
    return { up, gate, computed };
  }

  /** The places of the values, from the largest value down. */
  const ranked = (values) => [...largest(values, new Int32Array(values.length))];

  // Nearly all the time goes here. Four rows at once share each read of x.
  function linear({ weight, bias, rows }, x) {
    const y = bias ? new Float64Array(bias) : new Float64Array(rows);
    const size = x.length;
    let row = 0;
    for (; row + 4 <= rows; row += 4) {
      let a = 0, b = 0, c = 0, d = 0;
      for (let n = 0, at = row * size; n < size; n++, at++) {
        const value = x[n];
        a += weight[at] * value;
        b += weight[(at + size) | 0] * value;
        c += weight[(at + 2 * size) | 0] * value;
        d += weight[(at + 3 * size) | 0] * value;
      }
      y[row] += a;
      y[row + 1] += b;
      y[row + 2] += c;
      y[row + 3] += d;
    }
    for (; row < rows; row++) for (let n = 0; n < size; n++) y[row] += weight[row * size + n] * x[n];
    return y;
  }

  /** The same, but reading only the columns whose x is not zero. */
  function sparseLinear(matrix, x) {
    const { weight, bias, rows } = matrix;
    if (!x.includes(0)) return linear(matrix, x);
    const y = bias ? new Float64Array(bias) : new Float64Array(rows);
    const size = x.length;
    for (let n = 0; n < size; n++) {
      const value = x[n];
      if (value !== 0) for (let row = 0; row < rows; row++) y[row] += weight[row * size + n] * value;
    }
    return y;
  }

  function layerNorm({ weight, bias }, x) {
    const y = new Float64Array(x.length);
    standardise(x, y);
    for (let n = 0; n < y.length; n++) y[n] = y[n] * weight[n] + bias[n];
    return y;
  }

  /** `seen` holds the query, key and value of each token so far, ending with this one. */
  function attend({ width, heads }, seen) {
    const query = seen.at(-1);
    const size = (width / heads) | 0;
    const mixed = new Float64Array(width);
    const scores = new Float64Array(seen.length);
    for (let from = 0; from < width; from += size) {
      let top = -Infinity;
      for (let t = 0; t < seen.length; t++) {
        const other = seen[t];
        let score = 0;
        for (let n = from; n < from + size; n++) score += query[n] * other[width + n];
        top = Math.max(top, (scores[t] = score / Math.sqrt(size)));
      }
      let total = 0;
      for (let t = 0; t < seen.length; t++) {
        if (scores[t] < top - NEGLIGIBLE) continue;
        const other = seen[t];
        const share = Math.exp(scores[t] - top);
        for (let n = from; n < from + size; n++) mixed[n] += share * other[2 * width + n];
        total += share;
      }
      for (let n = from; n < from + size; n++) mixed[n] /= total;
    }
    return mixed;
  }

  /** Each expert's probability, and its weight: 0 unless it is among the chosen. */
  function route(logits, topK, closed) {
    const chosen = ranked(logits).filter((expert) => !closed.includes(expert)).slice(0, topK);
    const weights = new Float64Array(logits.length);
    if (chosen.length) softmax(chosen.map((e) => logits[e])).forEach((w, n) => (weights[chosen[n]] = w));
    return { probabilities: softmax(logits), chosen, weights };
  }

  /** A copy with only the k values of largest magnitude. */
  function keepLargest(values, k) {
    if (!(k < values.length)) return values.slice();
    const kept = new Float64Array(values.length);
    for (const n of largest(values.map(Math.abs), new Int32Array(k))) kept[n] = values[n];
    return kept;
  }

  /** One FFN on one token, with every stage. `computed` is `hidden` before any change. */
  function feedForward(model, layer, input, { keep, topK, held = [], closed = [], off = [] }) {
    const { router, experts } = model.blocks[layer];
    const here = (entries) => entries.filter(([its]) => its === layer);
    const routing = router
      ? route(linear(router, input), topK ?? model.topK, here(closed).map(([, expert]) => expert))
      : { chosen: [0], weights: [1] };
    const stages = { input, routing, output: new Float64Array(model.width) };
    stages.computed = new Float64Array(model.units);
    stages.hidden = new Float64Array(model.units);
    for (const number of routing.chosen) {
      const [expert, first] = [experts[number], number * model.expertUnits];
      const { up, gate, computed } = activate(expert, input);
      const hidden = keepLargest(computed, keep ?? Infinity);
      for (const [, unit, value] of here(held)) {
        if (unit >= first && unit < first + hidden.length) hidden[unit - first] = value;
      }
      stages.computed.set(computed, first);
      stages.hidden.set(hidden, first);
      if (!router) Object.assign(stages, { up, gate });
      if (off.includes(layer)) continue;
      stages.output = add(stages.output, sparseLinear(expert.down, hidden), routing.weights[number]);
    }
    return stages;
  }

  /** What the model does with one more token, after the `steps` that it has taken. */
  function step(model, steps, token, changes) {
    if (steps.length >= model.context) throw new RangeError(`the context is ${model.context}`);
    const row = (table, n) => new Float64Array(table.subarray(n * model.width, (n + 1) * model.width));
    let stream = add(row(model.tokens, token), row(model.positions, steps.length));
    const layers = model.blocks.map((block, layer) => {
      const qkv = linear(block.qkv, layerNorm(block.attentionNorm, stream));
      const seen = [...steps.map((earlier) => earlier.layers[layer].qkv), qkv];
      const before = add(stream, linear(block.out, attend(model, seen)));
      const stages = feedForward(model, layer, layerNorm(block.norm, before), changes);
      stream = add(before, stages.output);
      return Object.assign(stages, { qkv, stream: before });
    });
    return { token, layers, logits: linear(model.head, layerNorm(model.finalNorm, stream)) };
  }

  /** A step for each token. `known` steps, from the same changes, are used while they fit. */
  function read(model, tokens, changes = {}, known = []) {
    const steps = [];
    while (steps.length < tokens.length && known[steps.length]?.token === tokens[steps.length]) {
      steps.push(known[steps.length]);
    }
    for (const token of tokens.slice(steps.length)) steps.push(step(model, steps, token, changes));
    return steps;
  }

  /** Yields up to `length` more tokens, as many as the context allows. Temperature 0 takes the likeliest. */
  function* write(model, steps, changes, length, { temperature = 0, seed = 1 } = {}) {
    const [all, roll] = [[...steps], dice(seed)];
    for (let written = 1; ; written++) {
      // The largest logit after Gumbel noise is a draw from their softmax.
      const noisy = all.at(-1).logits.map((logit) => logit - temperature * Math.log(-Math.log(roll())));
      const token = noisy.indexOf(Math.max(...noisy));
      yield token;
      if (written >= length || all.length >= model.context) return;
      all.push(step(model, all, token, changes));
    }
  }

  /** Cross-entropy on the tokens read, in nats a token. One token alone has none. */
  function loss(steps) {
    const costs = steps.slice(1).map(({ token }, n) => -Math.log(softmax(steps[n].logits)[token]));
    return costs.length ? costs.reduce((sum, cost) => sum + cost) / costs.length : null;
  }

  /** A unit's own weights, its rows of the first matrices and its column of the second, and its pre-activation for `input`. */
  function unitOf(model, layer, unit, input) {
    const { up, gate, down } = model.blocks[layer].experts[Math.floor(unit / model.expertUnits)];
    const at = unit % model.expertUnits;
    const row = (matrix) => matrix?.weight.subarray(at * model.width, (at + 1) * model.width);
    const writes = Float64Array.from(times(model.width, (n) => down.weight[n * model.expertUnits + at]));
    return { reads: row(up), gateReads: row(gate), writes, score: input && linear(up, input)[at] };
  }

  /** What a unit's column of the second matrix adds to each logit, if later blocks ignore it. */
  function pushes(model, layer, unit) {
    const column = unitOf(model, layer, unit).writes;
    const mean = column.reduce((sum, value) => sum + value) / column.length;
    const scaled = column.map((value, n) => (value - mean) * model.finalNorm.weight[n]);
    return linear({ ...model.head, bias: null }, scaled);
  }

  return { load, read, write, loss, unitOf, pushes, softmax, ranked, keepLargest };
})();
