// A run: one model, its optimiser, and what is measured of it. It knows nothing of the page.
//
// The long jobs are generators that pause after each token, so that the page can stop
// them at any size of model, and go on in the next frame.
(globalThis.ffnWorkbench ??= {}).training = (() => {
  "use strict";

  const { times, dice } = ffnNumbers;
  const { build, flops } = ffnWorkbench.layers;
  const BATCH = 64;
  const BALANCE_WEIGHT = 0.1;
  const BIAS_RATE = 0.01;
  const DIVERGED = 1e9; // a loss above this is on its way to infinity
  const IN_USE = 0.02; // an expert counts as in use if it has more than this share of the load

  // torch's, with their default settings.
  const OPTIMISERS = {
    sgd({ value, gradient }, rate) {
      for (let n = 0; n < value.length; n++) value[n] -= rate * gradient[n];
    },
    adam({ value, gradient, mean, square }, rate, steps) {
      const [first, second] = [0.9, 0.999].map((beta) => -Math.expm1(steps * Math.log(beta))); // 1 − βᵗ
      for (let n = 0; n < value.length; n++) {
        mean[n] = 0.9 * mean[n] + 0.1 * gradient[n];
        square[n] = 0.999 * square[n] + 0.001 * gradient[n] * gradient[n];
        value[n] -= (rate * mean[n]) / first / (Math.sqrt(square[n] / second) + 1e-8);
      }
    },
  };

  /** For building by hand: every unit starts near the edge and votes for orange, and b₂ votes for blue. */
  function makeFence({ up, down }) {
    const units = up.z.length, rows = up.weight.value;
    for (let u = 0; u < units; u++) {
      const length = Math.sqrt(rows[u] ** 2 + rows[units + u] ** 2);
      for (const at of [u, units + u]) rows[at] /= length;
    }
    up.bias.value.fill(-2.4);
    down.weight.value.fill(-1, 0, units).fill(1, units);
    down.bias.value.set([0.5, -0.5]);
  }

  /** An equal slice of the plane for each expert. A random router would look collapsed before it began. */
  function shareOut({ router }) {
    const count = router.z.length;
    router.bias.value.fill(0);
    for (let e = 0; e < count; e++) {
      const angle = (2 * Math.PI * (e + 0.4)) / count; // not a half, or points on a diagonal would tie
      router.weight.value[e] = 0.1 * Math.cos(angle);
      router.weight.value[count + e] = 0.1 * Math.sin(angle);
    }
  }

  class Run {
    /** `example` holds weights to start from, as `load` takes them. */
    constructor(settings, example) {
      this.roll = dice(settings.seed);
      Object.assign(this, build(settings, this.roll), { settings, steps: 0, adjusted: 0, fewestUsed: Infinity });
      for (const each of this.parameters) [each.mean, each.square] = times(2, () => new Float64Array(each.value.length));
      this.dy = new Float64Array(2);
      if (example) this.load(example);
      else if (this.net.router) shareOut(this.net);
      else if (settings.fence) makeFence(this.net);
    }

    /** Each parameter's `value` or `gradient`, in torch's rows. A vector is a column. */
    tensors(part = "value") {
      const rowsOf = (each) => times(each.rows, (r) => times(each.columns, (c) => each[part][each.place(r, c)]));
      return Object.fromEntries(this.parameters.map((each) => [each.name, rowsOf(each)]));
    }

    /** Copy in as much of such tensors as fits. */
    load(tensors) {
      for (const { name, rows, columns, place, value } of this.parameters) {
        tensors[name].slice(0, rows).forEach((row, r) => row.slice(0, columns).forEach((w, c) => (value[place(r, c)] = w)));
      }
    }

    /** Take up the settings that may change in the middle of a run. */
    adjust(settings) {
      [this.settings, this.adjusted] = [settings, this.steps];
      for (const ffn of this.ffns) ffn.keep(settings.top_k);
      for (const moe of this.mixtures) {
        moe.choose(settings.chosen);
        if (settings.balancing !== "bias") moe.balanceBias.fill(0);
      }
    }

    /** Run a point forward, and leave `dy` as the gradient of its share of the loss. */
    forward({ x, label, target }, share) {
      const y = this.net.forward(x), { dy } = this;
      if (target) for (let n = 0; n < 2; n++) dy[n] = share * (y[n] - target[n]); // half the squared distance
      else {
        // Cross-entropy: the softmax, less 1 for the right class. Of two logits, a softmax is a sigmoid.
        dy[1] = share * (1 / (1 + Math.exp(y[0] - y[1])) - label);
        dy[0] = -dy[1];
      }
      return y;
    }

    countLoad() {
      for (const { chosen, load } of this.mixtures) for (let n = 0; n < chosen.length; n++) load[chosen[n]]++;
    }

    /** Each parameter's gradient, for the batch's mean loss. */
    *gradients(batch) {
      const { mixtures } = this, { balancing } = this.settings;
      for (const { gradient } of this.parameters) gradient.fill(0);
      for (const { load, pressure } of mixtures) for (const each of [load, pressure]) each.fill(0);
      if (balancing === "loss" && mixtures.length) {
        // This loss is E · Σ share · probability, so the shares must be known first.
        for (const { x } of batch) {
          this.net.forward(x);
          this.countLoad();
          yield;
        }
        for (const { load, pressure, chosen } of mixtures) {
          const scale = (BALANCE_WEIGHT * load.length) / (mixtures.length * chosen.length * batch.length * batch.length);
          load.forEach((tokens, e) => (pressure[e] = scale * tokens));
        }
      }
      for (let n = 0; n < batch.length; n++) {
        this.forward(batch[n], 1 / batch.length);
        if (balancing === "bias") this.countLoad();
        this.net.backward(this.dy, null);
        yield;
      }
    }

    batchOf(points) {
      const batch = [];
      while (batch.length < BATCH) batch.push(points[Math.floor(this.roll() * points.length)]);
      return batch;
    }

    *step(batch) {
      yield* this.gradients(batch);
      const { optimiser, learning_rate, balancing } = this.settings;
      this.steps++;
      for (const each of this.parameters) OPTIMISERS[optimiser](each, learning_rate, this.steps);
      if (balancing !== "bias") return;
      for (const { load, balanceBias } of this.mixtures) {
        const mean = load.reduce((sum, tokens) => sum + tokens) / load.length;
        load.forEach((tokens, e) => (balanceBias[e] += BIAS_RATE * Math.sign(mean - tokens)));
      }
    }

    /** The facts that the page shows, and that a challenge asks about. */
    *measure(points) {
      const { net, settings } = this, [moe] = this.mixtures;
      const trained = points.filter((each) => !each.held).length, held = points.length - trained;
      const [fired, load] = [net.bent?.z, moe?.load].map((each) => times(each?.length ?? 0, () => 0));
      const wrong = [];
      let loss = 0, heldLoss = 0, right = 0;
      for (const point of points) {
        const y = net.forward(point.x), { label, target } = point;
        const lead = target ? Infinity : y[label] - y[1 - label];
        const cost = target ? Math.hypot(y[0] - target[0], y[1] - target[1]) ** 2 / 2 : Math.max(-lead, 0) + Math.log1p(Math.exp(-Math.abs(lead)));
        if (!(lead > 0)) wrong.push(point);
        if (point.held) {
          heldLoss += cost;
          right += lead > 0;
        } else {
          loss += cost;
          for (let u = 0; u < fired.length; u++) fired[u] += net.bent.z[u] > 0;
          if (moe) for (const e of moe.chosen) load[e] += 1 / (trained * moe.chosen.length);
        }
        yield;
      }
      const dead = trained ? fired.filter((count) => !count).length : 0;
      const used = load.filter((share) => share > IN_USE).length;
      this.fewestUsed = Math.min(this.fewestUsed, used);
      return {
        steps: this.steps,
        settled: this.steps - this.adjusted, // steps with the present settings
        loss: loss / trained,
        heldLoss: heldLoss / held,
        accuracy: (100 * right) / held,
        diverged: !(loss + heldLoss <= DIVERGED * points.length),
        parameters: this.parameters.reduce((sum, { value }) => sum + value.length, 0),
        flops: flops(settings),
        shares: fired.map((count) => count / trained),
        dead,
        load,
        used,
        fewestUsed: this.fewestUsed,
        wrong,
        ...(net.sublayers && (yield* this.sizes(points.filter((each) => !each.held).slice(0, BATCH)))),
      };
    }

    /** The RMS of the signal and of its gradient, from a stack's input to its output. */
    *sizes(points) {
      const { sublayers, head } = this.net;
      const [signal, gradient] = times(2, () => times(sublayers.length + 1, () => 0));
      const note = (squares, n, vector) => {
        for (let i = 0; i < vector.length; i++) squares[n] += (vector[i] * vector[i]) / (vector.length * points.length);
      };
      for (const { pressure } of this.mixtures) pressure.fill(0);
      for (const point of points) {
        this.forward(point, 1);
        this.net.backward(this.dy);
        for (let n = 0; n <= sublayers.length; n++) {
          note(signal, n, sublayers[n]?.x ?? head.h);
          note(gradient, n, sublayers[n]?.dx ?? head.dh);
        }
        yield;
      }
      return { signal: signal.map(Math.sqrt), gradient: gradient.map(Math.sqrt) };
    }
  }

  /** Do one of the long jobs at once. */
  function finish(job) {
    for (;;) {
      const { done, value } = job.next();
      if (done) return value;
    }
  }

  return { Run, finish, BATCH, BALANCE_WEIGHT, BIAS_RATE };
})();
