// A scene's state: its settings, points, token and runs, and which challenges they meet.
// It knows nothing of the page, so the tests can play it without a browser.
(globalThis.ffnWorkbench ??= {}).Scene = (() => {
  "use strict";

  const { shape } = ffnWorkbench.points;
  const { Run } = ffnWorkbench.training;
  // A change to any other setting starts the run again.
  const LIVE = ["top_k", "chosen", "balancing", "optimiser", "learning_rate"];
  const LOOKS = ["brush", "shade"];
  const CURVE = 240; // the most points that the loss curve keeps

  /** `wanted` is a value, or the least and the greatest. */
  const fits = (value, wanted) => (Array.isArray(wanted) ? value >= wanted[0] && value <= wanted[1] : value === wanted);

  return class Scene {
    /** `plan` is the scene's entry in scenes.toml. */
    constructor(plan, settings = {}) {
      this.plan = plan;
      this.settings = { ...plan.settings, ...settings };
      this.token = Float64Array.from(plan.token);
      this.target = plan.target && Float64Array.from(plan.target);
      this.met = plan.challenges.map(() => false);
      this.pickPoints();
      this.restart();
    }

    get run() {
      return this.runs[0];
    }

    pickPoints() {
      const lone = this.target ? [{ x: this.token, target: this.target }] : [];
      this.setPoints(this.plan.example ? lone : shape(this.settings.points), false);
    }

    setPoints(points, painted = true) {
      Object.assign(this, { points, painted, trainable: points.filter((each) => !each.held) });
    }

    restart() {
      const { settings, plan } = this;
      this.runs = [new Run(settings, plan.example)];
      if (plan.rival) this.runs.push(new Run({ ...settings, ...plan.rival, d_ff: settings.plain_units }));
      Object.assign(this, { curve: [], visited: new Set(), edited: false, before: null, diverged: false });
    }

    set(name, value) {
      const { run, edited } = this;
      this.settings = { ...this.settings, [name]: value };
      if (LOOKS.includes(name)) return;
      if (LIVE.includes(name)) {
        this.visited.clear();
        return run.adjust(this.settings);
      }
      if (name === "points") this.pickPoints();
      this.restart();
      // Lines that were placed by hand stay where they are.
      if (edited && !run.steps && ["d_ff", "activation"].includes(name)) {
        this.run.load(run.tensors());
        this.edited = true;
      }
    }

    *step() {
      if (this.target) this.before = this.run.net.up.weight.value.slice();
      for (const run of this.runs) yield* run.step(this.target ? this.points : run.batchOf(this.trainable));
    }

    /** Run the token, so that the layer holds its numbers, and say what it did. */
    probe() {
      const { net } = this.run, x = this.token;
      if (this.target) {
        this.run.forward({ x, target: this.target }, 1);
        net.backward(this.run.dy, null); // a step clears these gradients before it starts
      } else net.forward(x);
      if (net.router) {
        this.visited.add(net.chosen[0]);
        return { visited: this.visited.size, gap: Math.abs(net.weights[0] - net.weights[1]) };
      }
      if (!net.bent) return {};
      const { before } = this, rows = net.up.weight.value, units = net.h.length;
      const movers = [...net.h.keys()].filter((u) => before && (before[u] !== rows[u] || before[units + u] !== rows[units + u]));
      const active = net.bent.z.filter((z) => z > 0).length;
      return { active, movers, moved: movers.length, secondMoved: movers.includes(1), length: Math.hypot(...x) };
    }

    /** Measure every run, and return the numbers of the challenges that this newly meets. */
    *measure() {
      const measured = [];
      for (const run of this.runs) measured.push(yield* run.measure(this.points));
      const [facts, rival] = (this.measured = measured);
      this.diverged = measured.some((each) => each.diverged);
      if (this.diverged) return [];

      if (this.curve.at(-1)?.[0] === facts.steps) this.curve.pop();
      this.curve.push([facts.steps, facts.loss, rival?.loss ?? facts.heldLoss]);
      if (this.curve.length > CURVE) this.curve = this.curve.filter((_, n) => n % 2 === 0);

      this.facts = { ...this.settings, ...facts, ...this.probe(), rivalAccuracy: rival?.accuracy, painted: this.painted };
      const meets = (when) => Object.entries(when).every(([name, wanted]) => fits(this.facts[name], wanted));
      const fresh = this.plan.challenges.flatMap((when, n) => (!this.met[n] && meets(when) ? [n] : []));
      for (const n of fresh) this.met[n] = true;
      return fresh;
    }
  };
})();
