// Search that works from a folder. On the search page this ranks the passages that
// search_index.py wrote; on any other it marks the words that led there.
(() => {
  "use strict";

  const WEIGHTS = {
    ...{ heading: 8, defines: 30, prose: 1, folded: 0.2, phrase: 4 }, // for each time that a term occurs
    title: 60, // for a page that is so named, by its title or by a link to it
    home: 500, // for the page, and for the section, to which the glossary sends a term
    exercises: 0.3, // they use a term often, and explain it nowhere
    name: 1000, // for the very class or function
    reference: 0.4, // any other in the API counts for less than a chapter does
  };
  const MOST = { defines: 1 }; // times that a term counts; elsewhere, 8
  const MOST_WORDS = 12;
  const BETWEEN = "[^a-z0-9]{1,3}"; // the words of a phrase
  const ASKING = /^(?:what(?:['’]s| is| are| does)|define|explain|meaning of) (?:an? |the )?| mean\W*$/gi;
  const given = new URLSearchParams(location.search);

  const words = (text) =>
    (text.toLowerCase().match(/[\p{L}\p{M}\p{N}_]+(?:-[\p{L}\p{M}\p{N}_]+)*/gu) ?? []).slice(
      0,
      MOST_WORDS,
    );
  const make = (tag, properties, ...children) => {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  };

  // A term matches the start of a word; one or two letters, only a whole word. If the
  // text has no such word, as in Chinese or a CamelCase name, it matches anywhere.
  function pattern(term, text) {
    const core = term.replace(/(?<=.)[-_](?=.)/g, "[-_ ]");
    const end = /^\w\w?$/.test(term) ? "(?![a-z0-9])" : "[a-z]*";
    const word = `(?<![a-z0-9])${core}${end}`;
    return new RegExp(word, "iu").test(text) ? word : core;
  }
  const expression = (source) => new RegExp(source, "giu");
  const count = (text, finder) => text.match(finder)?.length ?? 0;

  function marked(text, finder) {
    const pieces = text.split(expression(`(${finder.source})`));
    return pieces.map((piece, n) => (n % 2 ? make("mark", {}, piece) : piece));
  }

  // What a word shares with its stem: "sparsity" also finds "sparsities".
  function stem(word) {
    if (!/^[a-z]{5,}$/.test(word)) return word.replace(/(?<=^[a-z]{2}[^s])s$/, ""); // MLPs
    let root = new Stemmer().stemWord(word);
    while (!word.startsWith(root)) root = root.slice(0, -1);
    return root.length < 4 ? word : root;
  }

  function excerpt(passage, finders) {
    for (const finder of finders)
      for (const text of [passage.prose, passage.folded]) {
        const at = text.search(finder);
        if (at < 0) continue;
        const [from, to] = [Math.max(0, at - 80), at + 140];
        let shown = text.slice(from, to);
        if (from) shown = shown.replace(/^\S{0,30} /, "… ");
        return to < text.length ? shown.replace(/ \S{0,30}$/, " …") : shown;
      }
    return passage.prose.slice(0, 200).replace(/(?<=.{170}) \S*$/, " …");
  }

  const whole = (page) =>
    [page.title, ...page.passages.flatMap((p) => [p.heading, p.prose, p.folded])].join("\n");
  // A name, whatever its case, hyphens or plural.
  const key = (name) => words(name).join("").replace(/[-_]|s$/g, "");

  function search(query, pages, list) {
    const book = pages.map(whole).join("\n");
    const subject = query.replace(ASKING, "");
    const isAsked = (name) => key(name) !== "" && key(name) === key(subject);
    const entries = pages.flatMap((page) => page.terms);
    const defined = entries.find(({ names }) => names.some(isAsked));
    // Another name for a term of the glossary is looked for under the book's own.
    const sought = defined?.names[0] ?? subject;
    const asked = words(sought);
    const telling = asked.filter((word) => !stopwords.includes(word));
    const terms = [...new Set((telling.length ? telling : asked).map(stem))];
    const sources = terms.map((term) => pattern(term, book));
    const finders = sources.map(expression);
    const any = expression(sources.join("|"));
    const phrase = terms.length > 1 ? [expression(sources.join(BETWEEN))] : [];

    const isCode = /[A-Z_.]/.test(query.slice(1)); // MoELayer or find_ffns, and not "loss"

    const isNamed = (passage) => isCode && `.${passage.id}`.endsWith(`.${query}`);

    function score(passage, page) {
      const weight = (finder) =>
        ["heading", "defines", "prose", "folded"].reduce(
          (sum, part) => sum + WEIGHTS[part] * Math.min(MOST[part] ?? 8, count(passage[part], finder)),
          0,
        );
      const each = finders.map(weight);
      const named = isNamed(passage) ? WEIGHTS.name : 0;
      const together = phrase.length ? WEIGHTS.phrase * weight(phrase[0]) : 0;
      // The rarest term counts in full. A passage that lacks one counts for little.
      const total = Math.min(...each) + 0.01 * Math.min(10, Math.max(...each)) + together;
      const share = passage.id.includes(".") ? WEIGHTS.reference : 1;
      const practice = passage.id === "exercises" ? WEIGHTS.exercises : 1;
      const home = Math.min(...each) && defined?.address === `${page.address}#${passage.id}`;
      return total && share * practice * total + named + home * WEIGHTS.home;
    }

    const results = pages
      .filter((page) => terms.length && finders.every((finder) => count(whole(page), finder)))
      .map((page) => {
        const hits = page.passages.map((passage) => ({ passage, score: score(passage, page) }));
        const best = hits.filter((hit) => hit.score).sort((a, b) => b.score - a.score);
        const about = (name) => finders.every((finder) => count(name, finder));
        const titled = about(page.title) + page.called.some(about);
        // Later passages add less, or the longest page would always come first.
        const sum = best.reduce((total, hit, n) => total + hit.score / Math.sqrt(n + 1), 0);
        const home = defined?.address.split("#")[0] === page.address;
        const bonus = titled * WEIGHTS.title + home * WEIGHTS.home;
        return { page, best: best.slice(0, 3), score: sum + bonus };
      })
      .sort((a, b) => b.score - a.score);

    const item = ({ page, best }) => {
      const highlight = new URLSearchParams({ highlight: terms.join(" ") });
      const href = (passage) => `${page.address}?${highlight}#${passage.id}`;
      const hit = ({ passage }) =>
        make(
          "li",
          {},
          make("a", { href: href(passage) }, passage.heading),
          make("p", {}, ...marked(excerpt(passage, [...phrase, ...finders]), any)),
        );
      const title = make("a", { href: href(best[0].passage) }, page.title);
      return make("li", {}, make("h2", {}, title), make("ul", {}, ...best.map(hit)));
    };
    const found = results.length === 1 ? "1 page holds" : `${results.length} pages hold`;
    const summary = results.length
      ? `${found} “${sought}”.`
      : `No page holds “${query}”. Try fewer words, or the start of one.`;
    if (defined) {
      const term = make("a", { href: defined.address }, defined.names[0]);
      list.append(make("p", { className: "ffn-definition" }, term, `: ${defined.meaning}`));
    }
    list.append(make("p", { role: "status" }, summary));
    list.append(make("ol", { className: "ffn-results" }, ...results.map(item)));
  }

  function highlight(terms, article) {
    const skipped = "script, style, noscript, svg, select, mjx-container, .ffn-tools";
    const walker = document.createTreeWalker(article, NodeFilter.SHOW_TEXT);
    const nodes = [];
    while (walker.nextNode())
      if (!walker.currentNode.parentElement.closest(skipped)) nodes.push(walker.currentNode);
    const text = nodes.map((node) => node.data).join("\n");
    const sources = terms.map((term) => pattern(term, text));
    const phrase = expression(sources.join(BETWEEN));
    const finder = expression([phrase.source, ...sources].join("|"));
    for (const node of nodes)
      if (count(node.data, finder)) node.replaceWith(...marked(node.data, finder));

    const marks = [...article.querySelectorAll("mark")];
    const clear = () => marks.forEach((mark) => mark.replaceWith(...mark.childNodes));
    addEventListener("keydown", (event) => event.key === "Escape" && clear());

    const target = document.getElementById(decodeURIComponent(location.hash.slice(1)));
    const passage = target?.closest("section, dl.py");
    const own = marks.filter((mark) => mark.closest("section, dl.py") === passage);
    const candidates = own.length ? own : marks;
    const phrases = candidates.filter((mark) => count(mark.textContent, phrase));
    const best = phrases.length ? phrases : candidates;
    const first = best.find((mark) => !mark.closest(".ffn-code, details, .ffn-held")) ?? best[0];
    if (!first) return;
    first.closest(".ffn-code")?.dispatchEvent(new Event("beforematch", { bubbles: true }));
    first.closest("details")?.setAttribute("open", "");
    if (performance.getEntriesByType("navigation")[0]?.type !== "navigate") return;
    const show = () => first.scrollIntoView({ block: "center", behavior: "instant" });
    show();
    // The browser makes its own way to the section as the page finishes loading.
    addEventListener("load", () => requestAnimationFrame(show));
  }

  const list = document.getElementById("search-results");
  const terms = words(given.get("highlight") ?? "");
  if (list && given.get("q")?.trim()) {
    for (const field of document.querySelectorAll("input[name=q]")) field.value = given.get("q");
    search(given.get("q").trim(), SEARCH_PAGES, list);
  } else if (terms.length) highlight(terms, document.querySelector("article"));
})();
