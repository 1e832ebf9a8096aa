// One workbench on the page: it paces the training, and keeps the picture in step with the scene.
(globalThis.ffnWorkbench ??= {}).Bench = (() => {
  "use strict";

  const { Plane, regions, layers, points: { MOST, dab } } = ffnWorkbench;
  const { figure, percent, set, drawRows, fillRows, drawCurve } = ffnWorkbench.rows;
  const BUDGET = 6; // milliseconds of work in a frame, after which the page gets its turn
  const ROWS = 4; // the rows whose numbers are written in one frame
  const READABLE = 120; // milliseconds between changes to the numbers, while training
  const count = (value) => value.toLocaleString("en");

  const FIGURES = {
    steps: ({ steps }) => count(steps),
    loss: ({ loss }) => (loss < 0.001 ? "< 0.001" : figure(loss)),
    accuracy: ({ accuracy }) => percent(accuracy / 100),
    parameters: ({ parameters }) => count(parameters),
    flops: ({ flops }) => count(flops),
    dead: ({ dead, shares }) => shares.length && `${dead} of ${shares.length}`,
    used: ({ used, load }) => load.length && `${used} of ${load.length}`,
  };

  return class Bench {
    constructor(root, scene) {
      Object.assign(this, { root, scene, lit: {}, job: null, stale: true, visible: false, holding: false, shown: 0 });
      this.until = 0; // the step at which training stops
      this.chores = []; // changes that move the rest of the page, and so get a frame each
      this.eager = false; // the reader pressed Train, so a change of setting trains again
      this.planes = this.all(".wb-plane").map((element, n) => new Plane(element, this, n));
      this.showChallenge();
    }

    one(selector) {
      return this.root.querySelector(selector);
    }

    all(selector) {
      return [...this.root.querySelectorAll(selector)];
    }

    get training() {
      return this.scene.run.steps < this.until;
    }

    /** Train for this many steps more. 0 pauses. */
    train(steps) {
      const now = this.scene.run.steps;
      Object.assign(this, { from: now, until: this.scene.trainable.length ? now + steps : 0, owed: 1, clock: performance.now() });
      this.released();
    }

    /** The scene has new settings, or a new run: what was under way is of no more use. */
    renewed() {
      this.job = null;
      this.lit = {};
      this.train(this.eager ? this.scene.plan.round : 0);
    }

    changed() {
      this.stale = true;
      if (this.polishing) this.job = null;
      this.wake();
    }

    moved({ line }) {
      this.scene.edited ||= Boolean(line);
      this.scene.before = null;
      this.changed();
    }

    /** The reader has finished a move, so a screen reader should hear what came of it. */
    released() {
      [this.holding, this.unspoken] = [false, true];
      this.changed();
    }

    paint(point) {
      const { scene } = this;
      if (point.some((value) => Math.abs(value) > scene.plan.extent)) return;
      scene.setPoints(dab(scene.points, scene.settings.brush, point));
      if (scene.points.length >= MOST) this.toast(`The plane is full, at ${MOST} points. Erase some.`);
      if (this.eager || !scene.trainable.length) this.train(scene.plan.round);
      this.changed();
    }

    light(plane, unit) {
      if (unit === undefined) plane = undefined;
      if (this.lit.plane === plane && this.lit.unit === unit) return;
      this.lit = { plane, unit };
      if (!this.stale && (!this.job || this.polishing)) this.drawToken();
      else this.stale = true;
    }

    wake() {
      this.busy = true;
      if (this.visible) this.frame ??= requestAnimationFrame(() => this.work(BUDGET));
    }

    /** Carry on with the job in hand, or start the next, for this many milliseconds. */
    work(budget) {
      this.frame = null;
      while (this.chores.length) {
        this.chores.shift()();
        if (budget === BUDGET) return this.wake();
      }
      if (!this.job) {
        this.polishing = !this.stale && !this.training;
        if (!this.polishing) this.job = this.update();
        else if (!this.polished) this.job = this.polish();
      }
      // A small model runs a token faster than the clock can be read.
      const end = performance.now() + budget, stride = Math.ceil(2000 / layers.flops(this.scene.settings));
      for (let n = 1; this.job; n++) {
        const { done, value } = this.job.next();
        if (done) this.job = null;
        if ((value === "slow" || n % stride === 0) && performance.now() > end) break;
      }
      const waiting = fillRows(this.one(".wb-rows"), budget === BUDGET ? ROWS : Infinity);
      this.busy = Boolean(this.job || this.stale || this.training || !this.polished || waiting || this.chores.length);
      if (this.busy) this.wake();
    }

    /** Take the steps that are due, then measure and draw. */
    *update() {
      const { scene } = this, now = performance.now();
      [this.stale, this.polished] = [false, false];
      if (this.training && !this.holding) {
        // The first steps change the most, so they come slowly.
        const perSecond = Math.min(scene.plan.pace, 12 + 0.9 * (scene.run.steps - this.from));
        this.owed += (perSecond * Math.min(now - this.clock, 200)) / 1000;
        for (; this.owed >= 1 && this.training; this.owed--) yield* scene.step();
      }
      this.clock = now;
      const met = yield* scene.measure();
      const { diverged } = scene;
      this.one(".wb-alarm").hidden = !diverged;
      if (diverged) this.until = 0;
      for (const n of met) this.celebrate(n);
      if (!diverged) {
        const { flops } = scene.facts;
        yield* this.drawRegions(flops < 1000 ? 64 : flops < 10000 ? 40 : 28);
      }
      this.polished = diverged;
      if (!this.training || now - this.shown > READABLE) {
        this.shown = now;
        yield "slow";
        this.drawNumbers(diverged);
      }
    }

    /** At rest there is time for a finer picture. */
    *polish() {
      yield* this.drawRegions(this.scene.facts.flops < 10000 ? 170 : 100);
      this.polished = true;
    }

    *drawRegions(side) {
      const { runs, plan, settings } = this.scene, found = [];
      const routed = settings.experts > 1 && settings.shade === "experts";
      for (const run of runs) {
        if (plan.example && !routed) found.push({ svg: "", capitals: [] });
        else found.push(yield* regions[routed ? "territories" : "answers"](run, plan.extent, side));
      }
      this.planes.forEach((plane, n) => {
        plane.drawRegions(found[n]);
        plane.drawPoints(this.scene.points, routed && this.scene.run.steps ? this.scene.measured[n].wrong : null);
        plane.drawLines();
      });
      this.markTerritories();
    }

    markTerritories() {
      const lit = this.scene.run.net.router && this.lit.unit; // a stack's rows are not experts
      this.all(".wb-territory").forEach((path, e) => path.classList.toggle("wb-lit", e === lit));
    }

    drawToken() {
      if (!this.scene.facts || this.scene.diverged) return;
      for (const plane of this.planes) plane.drawLines();
      this.markTerritories();
      this.drawRows();
      this.wake();
    }

    drawRows() {
      this.scene.probe();
      const caption = drawRows(this.one(".wb-rows"), this.scene, this.lit.plane === 0 ? this.lit.unit : -1);
      set(this.one(".wb-caption"), "textContent", caption);
      return caption;
    }

    drawNumbers(diverged) {
      const { scene, training } = this, { measured, plan, settings } = scene;
      for (const each of this.all("[data-figure]")) {
        const text = FIGURES[each.dataset.figure](measured[each.closest("[data-run]").dataset.run]);
        if (text) set(each, "textContent", text);
        set(each.parentElement, "hidden", !text);
      }
      for (const button of this.all("[data-does=train], [data-does=step]")) button.disabled = diverged || !scene.trainable.length;
      this.root.toggleAttribute("data-training", training);
      this.root.toggleAttribute("data-empty", !plan.example && !scene.points.length);
      if (plan.round) {
        set(this.one("[data-does=train]"), "textContent", training ? "Pause" : "Train");
        drawCurve(this.one(".wb-curve"), scene.curve, plan.round);
      }
      const caption = diverged ? "The run diverged." : this.drawRows();
      if (training) return;
      const figures = this.all(".wb-figures div:not([hidden])").map((each) => `${each.firstChild.textContent} ${each.lastChild.textContent}`);
      const words = `${caption} ${figures.join(", ")}.`;
      const what = plan.example ? "The plane." : `The plane, with ${scene.points.length} points in two colours: ${scene.painted ? "painted" : settings.points}.`;
      for (const { picture } of this.planes) picture.ariaLabel = `${what} ${words}`;
      if (this.unspoken) set(this.one(".wb-spoken"), "textContent", words);
      this.unspoken = false;
    }

    toast(text) {
      const toast = this.one(".wb-toast");
      toast.textContent = text;
      toast.getAnimations().forEach((each) => each.cancel());
      toast.animate({ opacity: [0, 1, 1, 0], offset: [0, 0.04, 0.9, 1] }, 4000);
    }

    celebrate(n) {
      this.chores.push(
        () => this.toast(`✓ Challenge ${n + 1} met. See why below.`),
        () => this.showChallenge(),
        () => (this.all(".wb-why")[n].open = true),
      );
    }

    /** By default the first that is not met. */
    showChallenge(wanted = this.scene.met.indexOf(false)) {
      const { met } = this.scene;
      this.all(".wb-task").forEach((task, n) => task.classList.toggle("wb-now", n === (wanted < 0 ? met.length : wanted)));
      this.all(".wb-why").forEach((why, n) => why.classList.toggle("wb-met", met[n]));
      this.all(".wb-pips button").forEach((pip, n) => {
        Object.assign(pip, { textContent: met[n] ? "✓" : n + 1, ariaLabel: `Challenge ${n + 1}${met[n] ? ", met" : ""}`, ariaPressed: n === wanted });
        pip.classList.toggle("wb-met", met[n]);
      });
    }
  };
})();
