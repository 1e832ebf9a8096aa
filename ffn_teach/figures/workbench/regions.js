// The plane's colours: a model is run on a grid, and the outlines of its answers are traced.
(globalThis.ffnWorkbench ??= {}).regions = (() => {
  "use strict";

  const { times } = ffnNumbers;
  const LEADS = [0, 0.85, 2.2, 4.6]; // the logits' difference at 50, 70, 90 and 99% sure

  /** Where a grid's line n lies, from −1 to 1. The outermost two lie beyond the plane. */
  const along = (n, side) => ((n - 1) / (side - 3) - 0.5) * 2.03;

  /** An SVG path around the places where sign × value > level, by marching squares. */
  function outline(values, side, level, sign = 1) {
    const inside = new Uint8Array(values.length);
    for (let row = 1; row < side - 1; row++) {
      for (let n = row * side + 1; n < (row + 1) * side - 1; n++) inside[n] = +(sign * values[n] > level);
    }
    // Edge 2n runs right from grid point n, and edge 2n + 1 down. In each square, the
    // outline goes from the edge by which a clockwise walk enters to that by which it leaves.
    const next = new Map();
    for (let n = 0; n < values.length - side - 1; n++) {
      if ((inside[n] + inside[n + 1] + inside[n + side] + inside[n + side + 1]) % 4 === 0) continue;
      const corners = [inside[n], inside[n + 1], inside[n + side + 1], inside[n + side]];
      const edges = [2 * n, 2 * n + 3, 2 * (n + side), 2 * n + 1];
      for (let enters = 0; enters < 4; enters++) {
        if (corners[enters] || !corners[(enters + 1) % 4]) continue;
        let leaves = enters + 1;
        while (corners[(leaves + 1) % 4]) leaves++;
        next.set(edges[enters], edges[leaves % 4]);
      }
    }
    let path = "";
    for (let edge of next.keys()) {
      path += "M";
      while (next.has(edge)) {
        const n = edge >> 1, down = edge & 1, after = next.get(edge);
        const part = (sign * level - values[n]) / (values[n + (down ? side : 1)] - values[n]);
        const t = part >= 0 && part <= 1 ? part : 0.5;
        const x = along((n % side) + (down ? 0 : t), side), y = along(Math.floor(n / side) + (down ? t : 0), side);
        path += `${Math.round(1000 * x)} ${Math.round(1000 * y)} `;
        next.delete(edge);
        edge = after;
      }
      path += "Z";
    }
    return path;
  }

  /** Run the model all over the plane. `note` gets each place's number and the output. */
  function* survey(net, extent, side, note) {
    const x = new Float64Array(2);
    for (let n = 0; n < side * side; n++) {
      x[0] = extent * along(n % side, side);
      x[1] = -extent * along(Math.floor(n / side), side);
      note(n, net.forward(x), x);
      yield;
    }
  }

  /** Blue and orange, deeper where the model is surer. */
  function* answers({ net }, extent, side) {
    const leads = new Float64Array(side * side);
    yield* survey(net, extent, side, (n, y) => (leads[n] = y[1] - y[0]));
    let svg = "";
    for (const level of [...LEADS].reverse()) {
      for (const [colour, sign] of [["blue", -1], ["orange", 1]]) {
        svg += `<path class="wb-region wb-${colour}${level ? "" : " wb-border"}" d="${outline(leads, side, level, sign)}"/>`;
        yield "slow";
      }
    }
    return { svg, capitals: [] };
  }

  /** The first MoE's territories. Each colour is a first choice, and each name a set of chosen experts. */
  function* territories({ net, mixtures: [moe], settings }, extent, side) {
    const count = moe.experts.length, cells = side * side, leads = new Float64Array(cells);
    // With no balancing bias the logits rank the experts as well, and they trace straighter.
    const appeal = settings.balancing === "bias" ? moe.appeal : moe.router.z;
    const appeals = new Float64Array(cells * count), teams = new Map(); // a team has a bit for each expert
    yield* survey(net, extent, side, (n, _, x) => {
      appeals.set(appeal, n * count);
      const team = moe.chosen.reduce((bits, e) => bits | (1 << e), 0);
      const sum = teams.get(team) ?? teams.set(team, [0, 0, 0]).get(team);
      sum[0] += x[0];
      sum[1] += x[1];
      sum[2]++;
    });
    /** Where the team's worst expert beats the best of the rest. */
    function* around(team, look) {
      for (let n = 0; n < cells; n++) {
        let worst = 1e9, best = -1e9;
        for (let e = 0; e < count; e++) {
          if (team & (1 << e)) worst = Math.min(worst, appeals[n * count + e]);
          else best = Math.max(best, appeals[n * count + e]);
        }
        leads[n] = worst - best;
        if (n % side === 0) yield "slow";
      }
      return `<path class="${look}" d="${outline(leads, side, 0)}"/>`;
    }
    let svg = "";
    for (let e = 0; e < count; e++) svg += yield* around(1 << e, `wb-territory wb-hue-${e}`);
    const capitals = [];
    for (const [team, [x, y, area]] of teams) {
      const members = times(count, (e) => e).filter((e) => team & (1 << e)), alone = members.length === 1;
      if (!alone) svg += yield* around(team, "wb-line wb-ink");
      const name = members.map((e) => e + 1).join("+");
      if (area > cells * 0.01 * members.length) capitals.push({ name, at: [x / area, y / area], look: alone ? `wb-hue-${members[0]}` : "" });
    }
    return { svg, capitals };
  }

  return { answers, territories };
})();
