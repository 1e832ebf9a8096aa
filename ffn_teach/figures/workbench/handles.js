// The geometry of what the reader drags: each unit's line, and the token.
//
// A handle has a place `at`, and `drag(point)`, which changes the weights to put it there.
(globalThis.ffnWorkbench ??= {}).handles = (() => {
  "use strict";

  const { times } = ffnNumbers;
  const NAMED = 8; // with more lines than this, handles go only to the lit unit and the dead
  const plus = (a, b, scale = 1) => [a[0] + scale * b[0], a[1] + scale * b[1]];
  const dot = (a, b) => a[0] * b[0] + a[1] * b[1];
  const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
  const angleOf = ([x, y]) => Math.atan2(y, x);
  const pointing = (angle) => [Math.cos(angle), Math.sin(angle)];
  const tenths = (point) => point.map((value) => Math.round(10 * value) / 10);

  /** The place where one unit's row · x + bias is zero. */
  class Line {
    constructor(map, unit, { gate }) {
      Object.assign(this, { map, unit, gate: map === gate, pivot: null, aside: 0 });
      this.label = `${unit + 1}${gate ? (this.gate ? "g" : "u") : ""}`;
    }
    get row() {
      const { weight } = this.map;
      return [weight.value[this.unit], weight.value[weight.rows + this.unit]];
    }
    set row(row) {
      const { weight } = this.map;
      [weight.value[this.unit], weight.value[weight.rows + this.unit]] = row;
    }
    /** The direction of its active side. */
    get normal() {
      return pointing(angleOf(this.row));
    }
    /** How far a point is from the line, on the active side. */
    distance(point) {
      return (dot(this.row, point) + this.map.bias.value[this.unit]) / (Math.hypot(...this.row) || 1e-9);
    }
    /** Where its handle sits within `reach` of the middle, and whether the line has left the plane. */
    anchor(reach) {
      const { normal } = this, tangent = [-normal[1], normal[0]], offset = -this.distance([0, 0]);
      const foot = plus([0, 0], normal, offset);
      // Near the middle, or on like lines, the handles would crowd together, so they slide along their lines.
      const slide = this.pivot ? dot(this.pivot, tangent) : 1.7 * Math.max(0, 1.1 - Math.abs(offset)) + 0.25 * (((3 * this.unit + 4) % 8) - 4) - 0.9 * this.gate;
      const ends = [0, 1].map((i) => [-reach, reach].map((edge) => (edge - foot[i]) / tangent[i]).sort((a, b) => a - b));
      const [from, to] = [Math.max(ends[0][0], ends[1][0]), Math.min(ends[0][1], ends[1][1])];
      if (from <= to) return { at: plus(foot, tangent, clamp(slide, from, to)), gone: false };
      const way = pointing(angleOf(foot) + this.aside);
      return { at: plus([0, 0], way, reach / Math.max(...way.map(Math.abs))), gone: true };
    }
    /** The same, but at the edge it steps aside from those that are `parked` there, and joins them. */
    park(reach, parked, room) {
      for (this.aside = 0; ; this.aside += 0.05) {
        const { at, gone } = this.anchor(reach);
        if (gone && this.aside < 0.8 && parked.some((other) => Math.hypot(...plus(at, other, -1)) < room)) continue;
        if (gone) parked.push(at);
        return { at, gone };
      }
    }
    /** Point it this way, and keep the row's length. */
    face(angle) {
      this.row = plus([0, 0], pointing(angle), Math.hypot(...this.row) || 1);
    }
    passThrough(point) {
      this.pivot = point;
      this.map.bias.value[this.unit] = -dot(this.row, point);
    }
  }

  /** A single layer's lines. An MoE has too many to read, and a stack's are bent. */
  function linesOf({ net }) {
    if (!net.bent) return [];
    return times(net.h.length, (u) => [net.gate, net.up].flatMap((map) => (map ? new Line(map, u, net) : []))).flat();
  }

  /** With no bias a line passes through the origin. Its row is an arrow, and dragging the line turns it. */
  function ofRow(line, reach, pixel) {
    const { normal, row, unit } = line, tangent = [normal[1], -normal[0]];
    const turn = (angle) => line.face(angleOf(line.row) + angle);
    const gap = 12 * pixel;
    return [
      {
        kind: "number",
        text: line.label,
        name: `Unit ${unit + 1}'s row of W₁`,
        at: plus(row, normal, gap),
        drag: (point) => (line.row = tenths(plus(point, pointing(angleOf(point)), -gap))),
        nudge: (step) => (line.row = tenths(plus(line.row, step).map((value) => clamp(value, -reach, reach)))),
      },
      {
        kind: "end",
        name: `Turn unit ${unit + 1}'s line`,
        at: plus([0, 0], tangent, (0.97 * reach) / Math.max(...tangent.map(Math.abs))),
        // Either end of the line may be pulled, so it turns by the smaller angle.
        drag: (point) => turn(Math.atan(Math.tan(angleOf(point) + Math.PI / 2 - angleOf(line.row)))),
        nudge: ([x, y]) => turn(y - x),
        slides: true,
      },
    ];
  }

  /** With a bias, the number moves the line and the arrow's tip turns it. */
  function ofLine(line, reach, pixel) {
    const { at } = line.anchor(reach);
    const name = `unit ${line.unit + 1}'s ${line.gate ? "gate" : "line"}`;
    function face(angle) {
      line.face(angle);
      line.passThrough(at);
    }
    return [
      { kind: "number", text: line.label, name: `Move ${name}`, at, drag: (point) => line.passThrough(point), slides: true },
      {
        kind: "tip",
        name: `Turn ${name}`,
        at: plus(at, line.normal, 34 * pixel).map((value) => clamp(value, -1.04 * reach, 1.04 * reach)),
        drag: (point) => face(angleOf(plus(point, at, -1))),
        nudge: ([x, y]) => face(angleOf(line.row) + y - x),
      },
    ];
  }

  const ofPoint = (kind, name, place) => ({ kind, name, at: [...place], drag: (point) => place.set(tenths(point)) });

  const ofUnit = (line, biased, reach, pixel) => (biased ? ofLine : ofRow)(line, reach, pixel).map((each) => ({ ...each, line }));

  return { NAMED, plus, clamp, linesOf, ofUnit, ofPoint };
})();
