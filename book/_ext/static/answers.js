// Reads numbers as people type them, and judges them. It knows nothing of the page.
const ffnAnswers = (() => {
  "use strict";

  const SCALES = {
    ...{ k: 1e3, thousand: 1e3, m: 1e6, million: 1e6 },
    ...{ b: 1e9, bn: 1e9, billion: 1e9, t: 1e12, trillion: 1e12 },
    ...{ "%": 0.01, percent: 0.01 },
  };
  const WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split(" ");
  const LONGEST = 200; // characters

  // One spelling for each sign. A raised power is marked before NFKC would flatten it.
  const tidy = (text) =>
    text
      .replace(/[⁻⁰¹²³⁴-⁹]+/g, "^$&")
      .replace(/(?<=\d)(?=[¼-¾⅐-⅞])/g, " ")
      .normalize("NFKC")
      .toLowerCase()
      .replace(/[٠-٩۰-۹]/g, (digit) => digit.charCodeAt(0) % 16)
      .replace(/[−–—‐]|minus /g, "-")
      .replace(/[⁄÷]/g, "/")
      .replace(/٫/g, ".")
      .replace(/[،、]/g, ",")
      .replace(/\*\*/g, "^")
      .replace(/^\s*(?:[a-z]\s*=|[=~≈]|about|roughly|units?)|\.\s*$/g, "")
      .replace(/-\s+/g, "-")
      .trim();

  const bare = (text) => text.replace(/^(?:tensor|torch\.size)?[([{\s]+|[)\]},\s]+$/g, "");

  // Every number that some digits could mean. The book's own way of writing comes first.
  function plain(text) {
    const found = [];
    for (const [point, group] of [["\\.", "[, '’_]"], [",", "[. '’_]"]]) {
      const form = `^(\\d*|[1-9]\\d{0,2}(?:${group}\\d{3})+)(?:${point}(\\d*))?$`;
      const [, whole, part] = text.match(new RegExp(form)) ?? [];
      if (whole || part) found.push(+`${whole.replace(/\D/g, "")}.${part ?? ""}`);
    }
    return found;
  }

  const pairs = (left, right, join) => left.flatMap((a) => right.map((b) => join(a, b)));
  // The first form that fits gives the readings.
  const FORMS = [
    [/^([-+])([^-+].*)$/, (sign, rest) => number(rest).map((n) => (sign === "-" ? -n : n))],
    [/^(.*[\d ])(%|[a-z]+)$/, (n, word) => number(n).map((each) => each * SCALES[word])],
    [/^(\d+) (\d+ ?\/ ?\d+)$/, (whole, part) => number(part).map((n) => +whole + n)],
    [/^([^/]+)\/([^/]+)$/, (a, b) => pairs(number(a), number(b), (x, y) => x / y)],
    [/^([^e]+?) ?(?:e|[x×*·] ?10 ?\^)([-+]?\d+)$/, (n, p) => plain(n).map((x) => x * +`1e${p}`)],
    [/^(\d+) ?\^([-+]?\d+)$/, (base, power) => [(+base) ** +power]],
    [/^([a-z]+)$/, (word) => (WORDS.includes(word) ? [WORDS.indexOf(word)] : [])],
  ];
  function number(given) {
    const text = given.trim();
    const [form, read] = FORMS.find(([form]) => form.test(text)) ?? [/(.*)/s, plain];
    return [...new Set(read(...text.match(form).slice(1)).filter(Number.isFinite))];
  }

  // The unit may be typed too, or its first letters. If it is a scale, such as % or billion,
  // and is not typed, the number may have been written out in full.
  function single(text, given) {
    const unit = tidy(given);
    const whole = unit && text.endsWith(unit) && [text, text.slice(0, -unit.length), unit];
    const [, digits, word] = whole || (text.match(/^(.*?[\d ])([^\d .,]+)$/) ?? []);
    const alike = word && SCALES[word] && SCALES[word] === SCALES[unit];
    const times = unit.startsWith("times") && /^[x×]$/.test(word);
    const named = word && (unit.startsWith(word) || alike || times);
    const readings = number(named ? digits : text);
    const inFull = named || !SCALES[unit] ? [] : readings.map((n) => n / SCALES[unit]);
    return [...readings, ...inFull].map((n) => [n]);
  }

  // A comma may part two numbers or lie inside one, so each way of parting them is tried.
  function several(text, given) {
    const unit = tidy(given);
    const inside = bare(unit && text.endsWith(unit) ? text.slice(0, -unit.length) : text);
    if (inside === "none") return [[]];
    const partings = [/;/, /,? and |, /, /\s+/, /,? and |,/, /[x×]/];
    const lists = partings.map((parting) => inside.split(parting)).filter((l) => l.length <= 16);
    // Either every number is written in the book's way, or all in the other.
    const readings = lists.flatMap((list) => [0, -1].map((n) => list.map((t) => number(t).at(n))));
    return readings.filter((reading) => !reading.includes(undefined));
  }

  function close(given, wanted, within) {
    const slack = within.endsWith("%") ? (Math.abs(wanted) * parseFloat(within)) / 100 : +within;
    return Math.abs(given - wanted) <= slack + 1e-12 * Math.abs(wanted) + 1e-7 * slack;
  }

  const same = (given, wanted, { within }) =>
    wanted.length === given.length && wanted.every((n, at) => close(given[at], n, within));

  // What can be said of a wrong answer that the author did not foresee.
  function hint(given, { kind, answer, within }) {
    const fits = (change) => given.map((n, at) => close(change(n), answer[at], within));
    if (kind === "set") {
      const stray = given.find((n) => !answer.includes(n));
      if (stray !== undefined) return `${stray} does not belong. Work that one out again.`;
      return "At least one is missing. Work out each that you left out.";
    }
    if (fits((n) => -n).every(Boolean)) return "The size is right. Look again at the signs.";
    if (given.length === 1) return `That is too ${given[0] > answer[0] ? "high" : "low"}.`;
    if (given.every((n, at) => close(n, answer.at(-1 - at), within)))
      return "Those are the right numbers, in the opposite order.";
    const wrong = fits((n) => n).flatMap((good, at) => (good ? [] : [at + 1]));
    if (wrong.length === given.length) return "Every number differs from ours.";
    const places = new Intl.ListFormat("en-GB").format(wrong.map(String));
    return `Look again at place${wrong.length > 1 ? "s" : ""} ${places}. The rest is right.`;
  }

  // For one reading: { right }, { mistake }, which is a place in the list, or { hint }.
  function verdict(reading, key) {
    const given = key.kind === "set" ? [...new Set(reading)].sort((a, b) => a - b) : reading;
    const is = (wanted) => same(given, wanted, key);
    if (is(key.answer)) return { right: true };
    const mistake = key.mistakes.findIndex(is);
    return mistake < 0 ? { hint: hint(given, key) } : { mistake };
  }

  // A verdict, or { unread }, or { either } if it matters which reading was meant.
  function judge(typed, key) {
    const text = typed.length > LONGEST ? "" : tidy(typed);
    const alone = key.kind !== "set" && key.answer.length === 1;
    // A list of another length is no answer, unless it is one of the known mistakes.
    const fits = (each) =>
      key.kind === "set"
        ? each.every(Number.isInteger)
        : each.length === key.answer.length || key.mistakes.some((m) => same(each, m, key));
    const found = alone ? single(bare(text), key.unit) : several(text, key.unit);
    const readings = [...new Map(found.filter(fits).map((each) => [String(each), each])).values()];
    if (!readings.length) return { unread: true };
    const [first, ...others] = readings.map((each) => verdict(each, key));
    return first.right || others.every((each) => each.hint) ? first : { either: readings };
  }

  return { judge, verdict };
})();
