// The package's layers, one token at a time, with the steps of The backward pass.
//
// `forward(x)` returns y and remembers what it saw. `backward(dy)` adds that token's
// gradient to each parameter's, and returns dx. Both reuse their arrays.
(globalThis.ffnWorkbench ??= {}).layers = (() => {
  "use strict";

  const { times, softmax, largest, standardise } = ffnNumbers;
  const LIFTED = 8; // a stack's d_model: a norm over only two numbers would leave just a sign
  const zeros = (size) => new Float64Array(size);

  // Each fills in the activations h, and their slopes, from the pre-activations z.
  const ACTIVATIONS = {
    relu(z, h, slope) {
      for (let u = 0; u < z.length; u++) h[u] = z[u] * (slope[u] = +(z[u] > 0));
    },
    gelu(z, h, slope) {
      for (let u = 0; u < z.length; u++) {
        // JavaScript has no erf. This is Abramowitz and Stegun's 26.2.17, right to 1e-7.
        const density = Math.exp(-0.5 * z[u] * z[u]) * 0.3989422804014327;
        const t = 1 / (1 + 0.2316419 * Math.abs(z[u]));
        const tail = density * t * (0.31938153 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))));
        const below = z[u] > 0 ? 1 - tail : tail;
        h[u] = z[u] * below;
        slope[u] = below + z[u] * density;
      }
    },
    silu(z, h, slope) {
      for (let u = 0; u < z.length; u++) {
        const sigmoid = 1 / (1 + Math.exp(-z[u]));
        h[u] = z[u] * sigmoid;
        slope[u] = sigmoid + h[u] * (1 - sigmoid);
      }
    },
    identity(z, h, slope) {
      h.set(z);
      slope.fill(1);
    },
  };

  // A matrix holds a vector for each unit: every unit's first number, then every unit's
  // second, and so on. A token has 2 numbers or 8, so the loops take two at once.
  // `| 0` tells the compiler that an index is a small whole number.

  /** Each unit adds its vector, times its h, to the sum. */
  function write(matrix, h, sum) {
    const units = h.length;
    for (let n = 0; n < sum.length; n += 2) {
      const first = n * units, second = first + units;
      let a = 0, b = 0;
      for (let u = 0; u < units; u++) {
        a += h[u] * matrix[(first + u) | 0];
        b += h[u] * matrix[(second + u) | 0];
      }
      sum[n] += a;
      sum[n + 1] += b;
    }
  }

  function add(sum, x, scale = 1) {
    for (let n = 0; n < sum.length; n++) sum[n] += scale * x[n];
    return sum;
  }

  function clear(x) {
    for (let n = 0; n < x.length; n++) x[n] = 0; // for a few numbers, `fill` is far slower
    return x;
  }

  /** A linear map from a token to units, as W₁ is. */
  class Up {
    constructor(make, name, width, units) {
      this.weight = make(`${name}.weight`, [units, width], width, true);
      this.bias = make(`${name}.bias`, [units], width);
      [this.x, this.z] = [zeros(width), zeros(units)];
    }
    forward(x) {
      const { z } = this, rows = this.weight.value, units = z.length;
      this.x = x;
      for (let n = 0, sofar = this.bias.value; n < x.length; n += 2, sofar = z) {
        const a = x[n], b = x[n + 1], first = n * units, second = first + units;
        for (let u = 0; u < units; u++) z[u] = sofar[u] + a * rows[(first + u) | 0] + b * rows[(second + u) | 0];
      }
      return z;
    }
    /** A row's gradient is dz times x. A first layer passes no `dx`: nothing before it learns. */
    backward(dz, dx) {
      const { x } = this, drows = this.weight.gradient, dbias = this.bias.gradient, units = dz.length;
      for (let n = 0; n < x.length; n += 2) {
        const a = x[n], b = x[n + 1], first = n * units, second = first + units;
        for (let u = 0; u < units; u++) {
          const delta = dz[u];
          drows[(first + u) | 0] += delta * a;
          drows[(second + u) | 0] += delta * b;
          if (n === 0) dbias[u] += delta;
        }
      }
      if (dx) write(this.weight.value, dz, dx);
    }
  }

  /** A linear map from units to a token, as W₂ is. */
  class Down {
    constructor(make, name, width, units) {
      this.weight = make(`${name}.weight`, [width, units], units);
      this.bias = make(`${name}.bias`, [width], units);
      [this.h, this.dh, this.y] = [zeros(units), zeros(units), zeros(width)];
    }
    forward(h) {
      write(this.weight.value, (this.h = h), add(clear(this.y), this.bias.value));
      return this.y;
    }
    /** A column's gradient is h times dy, and each unit reads dy with its column. */
    backward(dy) {
      const { h, dh } = this, columns = this.weight.value, dcolumns = this.weight.gradient, units = h.length;
      add(this.bias.gradient, dy);
      for (let n = 0; n < dy.length; n += 2) {
        const a = dy[n], b = dy[n + 1], first = n * units, second = first + units;
        for (let u = 0; u < units; u++) {
          const value = h[u], one = (first + u) | 0, other = (second + u) | 0;
          dcolumns[one] += value * a;
          dcolumns[other] += value * b;
          dh[u] = (n === 0 ? 0 : dh[u]) + a * columns[one] + b * columns[other];
        }
      }
      return dh;
    }
  }

  /** PositionwiseFeedForward or GLUFeedForward, under probes.keep_top_k. */
  class FFN {
    constructor(make, name, width, settings) {
      const units = settings.d_ff;
      this.up = new Up(make, `${name}w_1`, width, units);
      this.gate = settings.layer === "gated" ? new Up(make, `${name}w_1_gate`, width, units) : null;
      this.down = new Down(make, `${name}w_2`, width, units);
      this.bent = this.gate ?? this.up; // the map that the activation function follows
      [this.phi, this.slope, this.dz, this.sizes, this.kept] = times(5, () => zeros(units));
      this.h = zeros(units);
      this.activate = ACTIVATIONS[settings.activation];
      this.keep(settings.top_k);
    }
    keep(k) {
      this.top = k < this.h.length ? new Int32Array(k) : null; // "all" is not less
      this.kept.fill(1);
    }
    forward(x) {
      const { up, gate, phi, h, top, kept, sizes } = this;
      this.activate(this.bent.forward(x), phi, this.slope);
      if (!gate && !top) return this.down.forward(phi);
      const branch = gate && up.forward(x);
      for (let u = 0; u < h.length; u++) sizes[u] = Math.abs((h[u] = gate ? phi[u] * branch[u] : phi[u]));
      if (top) {
        largest(sizes, top);
        clear(kept);
        for (let n = 0; n < top.length; n++) kept[top[n]] = 1;
        for (let u = 0; u < h.length; u++) h[u] *= kept[u];
      }
      return this.down.forward(h);
    }
    backward(dy, dx) {
      const { up, gate, phi, slope, dz, kept } = this;
      const dh = this.down.backward(dy);
      if (this.top) for (let u = 0; u < dh.length; u++) dh[u] *= kept[u];
      if (gate) {
        // Each factor of the product gets the gradient times the other.
        for (let u = 0; u < dh.length; u++) dz[u] = dh[u] * phi[u];
        up.backward(dz, dx);
        for (let u = 0; u < dh.length; u++) dh[u] *= up.z[u];
      }
      for (let u = 0; u < dh.length; u++) dz[u] = dh[u] * slope[u];
      this.bent.backward(dz, dx);
    }
  }

  /** MoELayer: route, run the chosen experts, and sum. */
  class MoE {
    constructor(make, name, width, settings) {
      const count = settings.experts;
      this.router = new Up(make, `${name}gate`, width, count);
      this.experts = times(count, (e) => new FFN(make, `${name}experts.${e}.`, width, settings));
      [this.probs, this.appeal, this.dlogits, this.load] = times(4, () => zeros(count));
      this.balanceBias = zeros(count);
      this.pressure = zeros(count); // the balance loss's gradient on a token's probabilities
      [this.y, this.dy] = [zeros(width), zeros(width)];
      this.choose(settings.chosen);
    }
    choose(k) {
      this.chosen = new Int32Array(Math.min(k, this.experts.length));
      this.weights = zeros(this.chosen.length);
    }
    forward(x) {
      const { probs, appeal, chosen, weights } = this;
      const logits = this.router.forward(x);
      softmax(logits, probs);
      for (let e = 0; e < probs.length; e++) appeal[e] = probs[e] + this.balanceBias[e];
      largest(appeal, chosen);
      // One weight is not renormalised: it would always be 1, and the router would learn nothing.
      for (let n = 0; n < chosen.length; n++) weights[n] = logits[chosen[n]];
      if (chosen.length > 1) softmax(weights, weights);
      else weights[0] = probs[chosen[0]];
      clear(this.y);
      for (let n = 0; n < chosen.length; n++) add(this.y, this.experts[chosen[n]].forward(x), weights[n]);
      return this.y;
    }
    backward(dy, dx) {
      const { probs, chosen, weights, pressure, dlogits } = this;
      // Through a softmax, a logit gets its probability times (its gradient − the mean gradient).
      let mean = 0;
      for (let e = 0; e < probs.length; e++) mean += probs[e] * pressure[e];
      for (let e = 0; e < probs.length; e++) dlogits[e] = probs[e] * (pressure[e] - mean);
      mean = 0;
      for (let n = 0; n < chosen.length; n++) {
        const expert = this.experts[chosen[n]];
        let dweight = 0;
        for (let i = 0; i < dy.length; i++) dweight += dy[i] * expert.down.y[i];
        dlogits[chosen[n]] += weights[n] * dweight;
        mean += weights[n] * dweight;
        expert.backward(add(clear(this.dy), dy, weights[n]), dx);
      }
      if (chosen.length === 1) add(dlogits, probs, -mean);
      else for (let n = 0; n < chosen.length; n++) dlogits[chosen[n]] -= weights[n] * mean;
      this.router.backward(dlogits, dx);
    }
  }

  class LayerNorm {
    constructor(make, name, width) {
      this.scale = make(`${name}.weight`, [width]);
      this.shift = make(`${name}.bias`, [width]);
      this.scale.value.fill(1);
      [this.plain, this.y, this.dx] = times(3, () => zeros(width));
      this.spread = 0.5;
    }
    forward(x) {
      const { plain, y } = this;
      this.spread = standardise(x, plain);
      for (let n = 0; n < y.length; n++) y[n] = plain[n] * this.scale.value[n] + this.shift.value[n];
      return y;
    }
    backward(dy) {
      const { plain, dx } = this;
      let mean = 0, along = 0;
      for (let n = 0; n < dx.length; n++) {
        this.scale.gradient[n] += dy[n] * plain[n];
        this.shift.gradient[n] += dy[n];
        dx[n] = dy[n] * this.scale.value[n];
        mean += dx[n] / dx.length;
        along += (dx[n] * plain[n]) / dx.length;
      }
      for (let n = 0; n < dx.length; n++) dx[n] = (dx[n] - mean - along * plain[n]) / this.spread;
      return dx;
    }
  }

  const layerOf = (make, name, width, settings) => new (settings.experts > 1 ? MoE : FFN)(make, name, width, settings);

  /** FFNSublayer, wired as "bare", "residual", "pre" or "post". */
  class Sublayer {
    constructor(make, name, settings) {
      const { wiring } = settings;
      this.before = wiring === "pre" ? new LayerNorm(make, `${name}.norm`, LIFTED) : null;
      this.after = wiring === "post" ? new LayerNorm(make, `${name}.norm`, LIFTED) : null;
      this.layer = layerOf(make, `${name}.ffn.`, LIFTED, settings);
      this.residual = wiring !== "bare";
      [this.x, this.dx] = [zeros(LIFTED), zeros(LIFTED)];
    }
    forward(x) {
      this.x = x;
      const y = this.layer.forward(this.before ? this.before.forward(x) : x);
      if (this.residual) add(y, x);
      return this.after ? this.after.forward(y) : y;
    }
    backward(dy) {
      if (this.after) dy = this.after.backward(dy);
      this.layer.backward(dy, clear(this.dx));
      if (this.before) this.dx.set(this.before.backward(this.dx));
      return this.residual ? add(this.dx, dy) : this.dx;
    }
  }

  /** An nn.Sequential of a linear map to 8 numbers, the sublayers, and one back to 2. */
  class Stack {
    constructor(make, settings) {
      this.lift = new Up(make, "0", 2, LIFTED);
      this.sublayers = times(settings.depth, (n) => new Sublayer(make, n + 1, settings));
      this.head = new Down(make, settings.depth + 1, 2, LIFTED);
    }
    forward(x) {
      x = this.lift.forward(x);
      for (const sublayer of this.sublayers) x = sublayer.forward(x);
      return this.head.forward(x);
    }
    backward(dy) {
      dy = this.head.backward(dy);
      for (let n = this.sublayers.length - 1; n >= 0; n--) dy = this.sublayers[n].backward(dy);
      this.lift.backward(dy, null);
    }
  }

  /** A model from 2 numbers to 2, with its parameters named and drawn as torch's are. */
  function build(settings, roll) {
    const parameters = [];
    function make(name, [rows, columns = 1], inputs, transposed = false) {
      const size = rows * columns;
      const place = (row, column) => (transposed ? column * rows + row : row * columns + column);
      const parameter = { name, rows, columns, place, value: zeros(size), gradient: zeros(size) };
      if (name.endsWith("bias") && !settings.bias) return parameter; // it stays at zero
      if (inputs) for (let n = 0; n < size; n++) parameter.value[n] = (2 * roll() - 1) / Math.sqrt(inputs);
      parameters.push(parameter);
      return parameter;
    }
    const net = settings.depth > 1 ? new Stack(make, settings) : layerOf(make, "", 2, settings);
    const layers = net.sublayers?.map(({ layer }) => layer) ?? [net];
    return {
      net,
      parameters,
      mixtures: layers.filter((layer) => layer instanceof MoE),
      ffns: layers.flatMap((layer) => layer.experts ?? [layer]),
    };
  }

  /** As probes.count_flops counts a token: two for each weight of a matrix that runs. */
  function flops({ depth, experts, chosen, layer, d_ff }) {
    const ffn = (layer === "gated" ? 3 : 2) * d_ff;
    const vectors = experts > 1 ? experts + Math.min(chosen, experts) * ffn : ffn;
    return 2 * (depth > 1 ? LIFTED * (depth * vectors + 4) : 2 * vectors);
  }

  return { build, flops };
})();
