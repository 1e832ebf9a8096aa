// One plane on the page: it draws a run, and takes the pointer and the keys.
(globalThis.ffnWorkbench ??= {}).Plane = (() => {
  "use strict";

  const { NAMED, plus, clamp, linesOf, ofUnit, ofPoint } = ffnWorkbench.handles;
  const { set } = ffnWorkbench.rows;
  const KEYS = { ArrowLeft: [-0.1, 0], ArrowRight: [0.1, 0], ArrowUp: [0, 0.1], ArrowDown: [0, -0.1] };
  const LAYERS = ["regions", "grid", "points", "lines"];

  return class Plane {
    /** It shows run number `index` of the bench's scene, in `element`. */
    constructor(element, bench, index) {
      Object.assign(this, { element, bench, index, handles: [], buttons: new Map(), capitals: [], width: 360 });
      this.extent = bench.scene.plan.extent;
      this.reach = 0.93 * this.extent;
      this.picture = element.querySelector(".wb-picture");
      // Each layer is an image of its own, so that moving a line does not paint the points again.
      this.picture.innerHTML = LAYERS.map(() => '<svg viewBox="-1000 -1000 2000 2000" aria-hidden="true"></svg>').join("");
      this.layers = Object.fromEntries(LAYERS.map((name, n) => [name, this.picture.children[n]]));
      this.drawGrid();
      this.listen();
      new ResizeObserver(([{ contentRect }]) => {
        this.width = contentRect.width || this.width;
        bench.changed();
      }).observe(element);
    }

    /** One pixel, in the plane's units. */
    get pixel() {
      return (2 * this.extent) / this.width;
    }

    xy([x, y]) {
      return `${Math.round((1000 * x) / this.extent)} ${Math.round((-1000 * y) / this.extent)}`;
    }

    path(...points) {
      return `M${points.map((point) => this.xy(point)).join("L")}`;
    }

    fill(name, svg) {
      const layer = this.layers[name];
      if (layer.drawn !== svg) layer.innerHTML = layer.drawn = svg;
    }

    drawGrid() {
      if (!this.bench.scene.plan.example) return;
      const across = (n) => this.path([n, -9], [n, 9]) + this.path([-9, n], [9, n]);
      const whole = ffnNumbers.times(13, (n) => across(n - 6)).join("");
      this.fill("grid", `<path class="wb-grid" d="${whole}"/><path class="wb-grid" d="${across(0)}"/>`);
    }

    drawRegions({ svg, capitals }) {
      this.fill("regions", svg);
      this.capitals = capitals;
    }

    /** A point that is held out is hollow. */
    drawPoints(points, wrong) {
      if (this.points === points && !wrong && !this.ringed) return;
      [this.points, this.ringed] = [points, Boolean(wrong)];
      const dots = (style, list) => `<path class="wb-dot ${style}" d="${list.map(({ x }) => `M${this.xy(x)}h.1`).join("")}"/>`;
      const of = (label) => points.filter((each) => each.label === label);
      const all = [...of(0), ...of(1)];
      this.fill("points", dots("wb-wrong", wrong ?? []) + dots("wb-halo", all) + dots("wb-blue", of(0)) + dots("wb-orange", of(1)) +
        dots("wb-hollow", all.filter((each) => each.held)));
    }

    arrow(from, to) {
      const [dx, dy] = plus(to, from, -1), scale = (7 * this.pixel) / (Math.hypot(dx, dy) || 1);
      const barb = (side) => plus(to, [dx + side * dy, dy - side * dx], -scale);
      return this.path(from, to) + this.path(barb(0.55), to, barb(-0.55));
    }

    /** A line through `at`, and a strip of the plane on the side that `normal` points to. */
    sides(at, normal, length, depth) {
      const ends = [-length, length].map((far) => plus(at, [-normal[1], normal[0]], far));
      return { edge: this.path(...ends), half: `${this.path(...ends, plus(ends[1], normal, depth), plus(ends[0], normal, depth))}Z` };
    }

    drawLines() {
      const { scene, lit } = this.bench, { plan, before } = scene, { pixel } = this;
      const run = scene.runs[this.index], { shares } = scene.measured[this.index];
      if (this.run !== run) [this.run, this.lines] = [run, linesOf(run)];
      const few = this.lines.length <= NAMED, parked = [];
      const paths = new Map(); // one for each look, however many lines have it
      const draw = (look, path) => paths.set(look, (paths.get(look) ?? "") + path);
      this.handles = [];
      for (const line of this.lines) {
        const { unit, normal } = line, shining = lit.plane === this.index && lit.unit === unit;
        const { at, gone } = plan.example ? { at: [0, 0] } : line.park(this.reach, parked, 22 * pixel);
        const { edge, half } = this.sides(at, normal, gone ? 22 * pixel : 20, shining ? 20 : 11 * pixel);
        const look = plan.example ? `wb-hue-${unit}` : shares[unit] === 0 ? "wb-dead" : line.gate ? "wb-gate" : "wb-ink";
        const silent = plan.example && line.distance(scene.token) <= 0;
        const style = `${look}${shining ? " wb-lit" : few ? "" : " wb-thin"}${gone || silent ? " wb-dashed" : ""}`;
        if (before) {
          const was = [before[unit], before[before.length / 2 + unit]], old = plus([0, 0], was, 1 / (Math.hypot(...was) || 1));
          const sweep = (far) => `${this.path([0, 0], ...[old, normal].map(([x, y]) => [-y * far, x * far]))}Z`;
          draw(`wb-sweep ${look}`, sweep(20) + sweep(-20));
        }
        if ((shining && !gone) || (plan.example && !plan.target)) draw(`wb-half ${style}`, half);
        draw(`wb-line ${style}`, edge);
        draw(`wb-arrow ${style}`, this.arrow(at, plan.example ? line.row : plus(at, normal, (few || shining ? 36 : 13) * pixel)));
        const named = few || shining || (shares[unit] === 0 && this.lines.length <= 2 * NAMED);
        if (named) this.handles.push(...ofUnit(line, run.settings.bias, this.reach, pixel).map((each) => ({ ...each, look, shining })));
      }
      this.handles.push(...this.capitals.map((each) => ({ ...each, kind: "capital", text: each.name })));
      if (plan.example && (scene.target || run.net.router)) {
        // A y beyond the plane waits at its edge, in grey.
        const y = [...run.net.forward(scene.token)], beyond = Math.max(1, ...y.map((value) => Math.abs(value) / this.reach));
        this.handles.push({ kind: "output", name: "y", text: "y", at: plus([0, 0], y, 1 / beyond), look: beyond > 1 ? "wb-dead" : "" });
        if (scene.target) {
          draw("wb-line wb-ink wb-thin wb-dashed", this.path(y, scene.target));
          this.handles.push({ ...ofPoint("target", "The target", scene.target), text: "★" });
        }
      }
      if (plan.example) draw("wb-arrow wb-ink", this.arrow([0, 0], plus([0, 0], scene.token, 1 - (13 * pixel) / (Math.hypot(...scene.token) || 1))));
      if (!this.index) this.handles.push({ ...ofPoint("token", "The token", scene.token), text: "x" });
      this.fill("lines", [...paths].map(([look, path]) => `<path class="${look}" d="${path}"/>`).join(""));
      this.placeHandles();
    }

    /** A handle keeps its button from one drawing to the next, and so keeps the focus. */
    placeHandles() {
      const stale = new Set(this.buttons.keys());
      for (const handle of this.handles) {
        const { name, kind, at, drag } = handle;
        if (!stale.delete(name)) {
          const button = document.createElement(drag ? "button" : "span");
          Object.assign(button, drag ? { type: "button", ariaLabel: `${name}, with the arrow keys` } : { ariaHidden: "true" });
          this.buttons.set(name, this.element.appendChild(button));
        }
        const button = Object.assign(this.buttons.get(name), { handle });
        set(button, "textContent", handle.text ?? "");
        button.className = `wb-handle wb-${kind} ${handle.look ?? ""}${handle.shining ? " wb-lit" : ""}`;
        button.style.left = `${50 + (50 * at[0]) / this.extent}%`;
        button.style.top = `${50 - (50 * at[1]) / this.extent}%`;
      }
      for (const name of stale) {
        this.buttons.get(name).remove();
        this.buttons.delete(name);
      }
    }

    pointOf({ clientX, clientY }) {
      const { left, top, width } = this.element.getBoundingClientRect();
      return [(2 * (clientX - left)) / width - 1, 1 - (2 * (clientY - top)) / width].map((share) => share * this.extent);
    }

    /** Handles overlap, and the one on top need not be the one that was meant. */
    handleNear(point) {
      const away = ({ at }) => Math.hypot(...plus(at, point, -1));
      return this.handles.filter(({ drag }) => drag).sort((a, b) => away(a) - away(b))[0];
    }

    lineNear(point, pixels) {
      const away = (line) => Math.abs(line.distance(point));
      return this.lines?.filter((line) => away(line) < pixels * this.pixel).sort((a, b) => away(a) - away(b))[0];
    }

    move(handle, point) {
      handle.drag(point.map((value) => clamp(value, -this.reach, this.reach)));
      this.bench.moved(handle);
    }

    listen() {
      const { element, bench } = this;
      const light = (line) => bench.light(this.index, line?.unit);
      const painting = () => bench.scene.settings.brush !== "move";
      const token = () => this.handles.find(({ kind }) => kind === "token");
      let follow = null, touched = false;

      element.addEventListener("pointerdown", (event) => {
        if (event.button || !event.isPrimary || event.target.closest(".wb-alarm")) return;
        const point = this.pointOf(event), pressed = event.target.handle && this.handleNear(point);
        // A finger on the open plane scrolls the page, unless it is painting.
        touched = event.pointerType === "touch" && !pressed && !painting();
        if (touched) return;
        if (painting()) follow = (to) => bench.paint(to);
        else {
          const line = !pressed && this.lineNear(point, 7);
          const handle = pressed ?? (line ? ofUnit(line, this.run.settings.bias, this.reach, this.pixel).find((each) => each.slides) : token());
          if (!handle) return;
          const grip = pressed ? plus(handle.at, point, -1) : [0, 0];
          follow = (to) => this.move(handle, plus(to, grip));
          bench.holding = Boolean(handle.line);
          light(handle.line);
        }
        element.setPointerCapture(event.pointerId);
        if (!pressed) follow(point);
      });
      element.addEventListener("pointermove", (event) => {
        if (!event.isPrimary) return;
        if (follow) follow(this.pointOf(event));
        else if (event.pointerType === "mouse" && !painting()) {
          // With many lines, the lit one holds on long enough for the pointer to reach its arrow.
          const point = this.pointOf(event);
          const held = this.lines?.length > NAMED && this.handles.find(({ kind, at }) => kind === "number" && Math.hypot(...plus(at, point, -1)) < 50 * this.pixel);
          light((event.target.handle ?? held)?.line ?? this.lineNear(point, 7));
        }
      });
      element.addEventListener("lostpointercapture", ({ target }) => {
        if (target !== element || !follow) return;
        follow = null;
        bench.released();
      });
      element.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && light(null));
      element.addEventListener("click", (event) => {
        if (!event.detail) return painting() && event.target.handle?.kind === "token" && bench.paint([...bench.scene.token]);
        if (!touched) return;
        const point = this.pointOf(event), line = this.lineNear(point, 12);
        light(line);
        if (!line && token()) this.move(token(), point);
      });
      element.addEventListener("focusin", ({ target }) => target.handle?.line && light(target.handle.line));
      element.addEventListener("keydown", (event) => {
        const { handle } = event.target;
        if (!handle || !KEYS[event.key] || event.altKey || event.metaKey) return;
        event.preventDefault();
        event.stopPropagation(); // the theme turns pages with the arrows
        const step = plus([0, 0], KEYS[event.key], event.shiftKey ? 5 : 1);
        if (handle.nudge) {
          handle.nudge(step);
          bench.moved(handle);
        } else this.move(handle, plus(handle.at, step));
        this.drawLines();
        bench.released();
      });
    }
  };
})();
