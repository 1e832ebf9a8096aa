// The points on the plane: each has a place, a class (0 blue, 1 orange), and may be held out.
(globalThis.ffnWorkbench ??= {}).points = (() => {
  "use strict";

  const { times, dice } = ffnNumbers;
  const MOST = 600;
  const GRID = 40; // a coordinate is a whole number of fortieths, from −128 to 127
  const LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

  const snapped = (value) => Math.max(-128, Math.min(127, Math.round(value * GRID))) / GRID;
  const point = (x, y, label, held) => ({ x: Float64Array.of(snapped(x), snapped(y)), label, held });
  const polar = (radius, angle, label) => [radius * Math.cos(angle), radius * Math.sin(angle), label];

  /** A chequerboard of `side` × `side` squares, with a little room between them. */
  const board = (side) => (roll, n) => {
    const [column, row] = [n % side, Math.floor(n / side) % side];
    const within = (square) => ((square + 0.1 + 0.8 * roll()) / side) * 6 - 3;
    return [within(column), within(row), (column + row) % 2];
  };
  const SHAPES = {
    ring: (roll, n) => polar(n % 2 ? 2.1 + 0.9 * roll() : 1.3 * Math.sqrt(roll()), 2 * Math.PI * roll(), n % 2),
    xor: board(2),
    chequer: board(4),
    spirals(roll, n) {
      const along = Math.sqrt(0.02 + 0.98 * roll());
      return polar(2.85 * along + 0.36 * (roll() - 0.5), 2.2 * Math.PI * along + Math.PI * (n % 2), n % 2);
    },
  };

  /** 256 points to train on and 128 held out. They are the same for every seed. */
  function shape(name) {
    const roll = dice(7);
    return SHAPES[name] ? times(384, (n) => point(...SHAPES[name](roll, n), n >= 256)) : [];
  }

  /** The points after a dab of the brush, which adds one or rubs out those near it. */
  function dab(points, brush, [x, y]) {
    const near = (reach) => (each) => Math.hypot(each.x[0] - x, each.x[1] - y) < reach;
    if (brush === "erase") return points.filter((each) => !near(0.35)(each));
    const label = +(brush === "orange");
    if (points.length >= MOST || points.some(near(0.13))) return points;
    const alike = points.filter((each) => each.label === label);
    const held = 3 * alike.filter((each) => each.held).length + 2 <= alike.length; // one in three
    return [...points, point(x, y, label, held)];
  }

  /** Three letters a point, for a link: 8 bits for each coordinate, the class, and whether it is held out. */
  function encode(points) {
    const byte = (value) => Math.round(value * GRID) + 128;
    const bits = ({ x, label, held }) => (byte(x[0]) << 10) | (byte(x[1]) << 2) | (label << 1) | held;
    return points.flatMap((each) => [12, 6, 0].map((shift) => LETTERS[(bits(each) >> shift) & 63])).join("");
  }

  /** The points, or null if the text is not what `encode` writes. */
  function decode(text) {
    if (text.length > 3 * MOST || !/^([\w-]{3})*$/.test(text)) return null;
    return times(text.length / 3, (n) => {
      const bits = [...text.slice(3 * n, 3 * n + 3)].reduce((sum, letter) => 64 * sum + LETTERS.indexOf(letter), 0);
      return point(((bits >> 10) - 128) / GRID, (((bits >> 2) & 255) - 128) / GRID, (bits >> 1) & 1, Boolean(bits & 1));
    });
  }

  return { MOST, shape, dab, encode, decode };
})();
