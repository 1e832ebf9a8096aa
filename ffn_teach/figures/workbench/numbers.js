// Small sums that the workbench and the playground both need.
globalThis.ffnNumbers ??= (() => {
  "use strict";

  const times = (count, make) => Array.from({ length: count }, (_, n) => make(n));

  /** Numbers between 0 and 1, the same for the same seed (Park and Miller's generator). */
  function dice(seed) {
    let state = 1 + ((seed * 1234567) % 2147483646);
    return () => (state = (state * 48271) % 2147483647) / 2147483647;
  }

  function softmax(logits, into = new Float64Array(logits.length)) {
    let top = -Infinity, total = 0;
    for (let n = 0; n < logits.length; n++) if (logits[n] > top) top = logits[n];
    for (let n = 0; n < logits.length; n++) total += into[n] = Math.exp(logits[n] - top);
    for (let n = 0; n < logits.length; n++) into[n] /= total;
    return into;
  }

  /** Fill `places` with those of the largest values, from the largest down. Of equals, the first wins. */
  function largest(values, places) {
    for (let n = 0; n < values.length; n++) {
      let at = Math.min(n, places.length);
      for (; at > 0 && values[n] > values[places[at - 1]]; at--) {
        if (at < places.length) places[at] = places[at - 1];
      }
      if (at < places.length) places[at] = n;
    }
    return places;
  }

  /** A LayerNorm before its scale and shift. It returns what it divided by. */
  function standardise(x, into) {
    let mean = 0, variance = 0;
    for (let n = 0; n < x.length; n++) mean += x[n] / x.length;
    for (let n = 0; n < x.length; n++) variance += ((x[n] - mean) * (x[n] - mean)) / x.length;
    const spread = Math.sqrt(variance + 1e-5); // torch's epsilon
    for (let n = 0; n < x.length; n++) into[n] = (x[n] - mean) / spread;
    return spread;
  }

  return { times, dice, softmax, largest, standardise };
})();
