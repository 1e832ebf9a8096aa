// The reader's answers. They are kept in this browser, and shown in the contents.
const ffnProgress = (() => {
  "use strict";

  // { chapter: { question: "" until it is tried, and then "right" or "missed" } }
  const KEY = "ffn-answers";
  let kept = {}; // for this visit, if storage is blocked or full
  let stored = !localStorage.blocked; // set by the page's head

  function read() {
    try {
      if (stored) kept = { ...JSON.parse(localStorage.getItem(KEY)) };
    } catch {
      // What is there is not ours, and the next answer replaces it.
    }
    return kept;
  }

  function write(answers) {
    kept = answers;
    try {
      if (Object.keys(kept).length) localStorage.setItem(KEY, JSON.stringify(kept));
      else localStorage.removeItem(KEY);
    } catch {
      stored = false;
    }
    markContents();
  }

  const chapterOf = (address) => address.pathname.split("/").at(-1).replace(/\.html$/, "");

  function markContents() {
    const answers = read();
    for (const old of document.querySelectorAll(".ffn-progress")) old.remove();
    for (const link of document.querySelectorAll(".bd-docs-nav a, .toctree-wrapper a")) {
      const results = Object.values(answers[chapterOf(link)] ?? {});
      const tried = results.filter(Boolean).length;
      if (!tried || link.hash) continue;
      const finished = tried === results.length;
      const words = finished ? "finished" : `${tried} of ${results.length} questions tried`;
      const mark = Object.assign(document.createElement("span"), {
        className: `ffn-progress${finished ? " ffn-finished" : ""}`,
        textContent: finished ? "✓" : `${tried}/${results.length}`,
        ...{ role: "img", ariaLabel: words, title: words },
      });
      link.append(mark);
    }
  }

  markContents();
  addEventListener("storage", markContents); // another tab
  addEventListener("pageshow", markContents); // Back

  const result = (chapter, name) => read()[chapter]?.[name] ?? "";
  return {
    chapterOf,
    result,
    // `names` are all of the chapter's questions, so one that has been removed is dropped.
    record(chapter, names, name, outcome) {
      const results = names.map((each) => [each, each === name ? outcome : result(chapter, each)]);
      write({ ...read(), [chapter]: Object.fromEntries(results) });
    },
    // Returns a function that undoes it.
    forget() {
      const before = read();
      write({});
      return () => write(before);
    },
    get stored() {
      return stored;
    },
  };
})();
