// Makes the questions that ffn_teach/display/questions.py writes take an answer.
(() => {
  "use strict";

  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  const make = (tag, properties, ...children) => {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  };
  const button = (text, onclick, className = "") =>
    make("button", { type: "button", onclick, className }, text);
  const target = () => document.getElementById(location.hash.slice(1));
  const said = (numbers) => {
    const texts = numbers.map((n) => String(+n.toPrecision(12)).replace("-", "−"));
    return texts.length > 1 ? `(${texts.join(", ")})` : texts[0];
  };

  // One wording of a question, with its own answer. `report` hears "right", "missed" or "shown".
  class Variant {
    constructor(root, id, report) {
      const { kind, answer, within, unit } = root.dataset;
      this.root = root;
      this.report = report;
      this.fold = root.querySelector(":scope > details");
      this.replies = all("[data-given]", root);
      const mistakes = this.replies.map((reply) => JSON.parse(reply.dataset.given));
      this.key = { kind, answer: JSON.parse(answer), within, unit, mistakes };
      this.reply = make("div", { className: "ffn-reply", role: "status" });

      const wording = make("div", { id: `${id}-text` });
      const list = kind === "choice" && this.fold.previousElementSibling;
      while (root.firstChild !== (list || this.fold)) wording.append(root.firstChild);
      this.form = list ? this.choices(list) : this.box();
      this.form.setAttribute("aria-describedby", wording.id);
      root.prepend(wording, this.form, this.reply);
      this.fold.firstElementChild.addEventListener("click", () => report("shown"));
    }

    choices(list) {
      const buttons = [...list.children].map((item, n) => {
        const choice = button("", () => {
          const right = n === this.key.answer;
          choice.dataset.verdict = right ? "right" : "wrong";
          this.respond({ right, mistake: this.key.mistakes.indexOf(n) });
        });
        choice.append(make("span", {}, ...item.firstElementChild.childNodes));
        return choice;
      });
      list.remove();
      return make("div", { className: "ffn-choices", role: "group", ariaLabel: "Choices" }, ...buttons);
    }

    get wanted() {
      const { kind, answer, within } = this.key;
      if (kind === "set") return "numbers with commas between, or “none”";
      const what = answer.length > 1 ? `${answer.length} numbers with commas between` : "a number";
      return parseFloat(within) ? `${what}, to within ${within}` : what;
    }

    box() {
      const field = make("input", { type: "text", autocomplete: "off", spellcheck: false });
      field.autocapitalize = "off";
      field.oninput = () => this.say("");
      const onsubmit = (event) => {
        event.preventDefault();
        this.respond(ffnAnswers.judge(field.value, this.key));
      };
      const prompt = make("span", {}, `Your answer: ${this.wanted}`);
      const label = make("label", {}, prompt, field, this.key.unit);
      return make("form", { onsubmit }, label, make("button", {}, "Check"));
    }

    say(verdict, ...parts) {
      this.reply.dataset.verdict = verdict;
      this.reply.replaceChildren(...parts);
    }

    respond({ right, mistake, hint, unread, either }) {
      if (unread) return this.say("unsure", `That could not be read as ${this.wanted}.`);
      if (either) {
        const meant = (reading) => () => {
          this.form.querySelector("input").focus(); // this button is about to go
          this.respond(ffnAnswers.verdict(reading, this.key));
        };
        const unit = this.key.unit.replace(/^(?=\w)/, " ");
        const buttons = either.map((each) => button(said(each) + unit, meant(each)));
        return this.say("unsure", "Which do you mean?", ...buttons);
      }
      if (right) {
        this.say("right", make("strong", {}, "Right."));
        this.fold.open = true;
      } else {
        const verdict = make("strong", {}, "Not yet.");
        const reply = this.replies[mistake]?.cloneNode(true);
        reply?.querySelector("em").replaceWith(verdict); // for "If you chose (a):"
        this.say("wrong", ...(reply?.childNodes ?? [make("p", {}, verdict, ` ${hint}`)]));
      }
      this.report(right ? "right" : "missed");
    }

    reset() {
      this.say("");
      this.fold.open = false;
      this.form.reset?.();
      for (const choice of all("[data-verdict]", this.form)) delete choice.dataset.verdict;
    }
  }

  class Question {
    #reported = false; // only the first try at a wording counts
    #shown = 0;

    constructor(root) {
      this.root = root;
      this.name = root.dataset.name ?? root.id.replace("question-", "");
      this.chapter = root.dataset.chapter ?? ffnProgress.chapterOf(location);
      this.variants = all("[data-kind]", root).map(
        (each, n) => new Variant(each, `${root.id}-${n}`, (outcome) => this.record(outcome)),
      );
      const another = root.querySelector(":scope > details > summary")?.textContent;
      this.note = make("span", {});
      this.foot = make("p", { className: "ffn-question-foot" }, this.note);
      if (another) this.foot.append(button(another, () => this.next()));
      root.replaceChildren(this.variants[0].root, this.foot);
      root.classList.add("ffn-ready");

      // A held output keeps its room, so that nothing moves when it is shown.
      const follows = (output) =>
        root.compareDocumentPosition(output) === Node.DOCUMENT_POSITION_FOLLOWING;
      this.held = all(".cell_output > :not(:has(.ffn-question), .ffn-question *)")
        .filter(follows)
        .slice(0, +root.dataset.hold);
      // The paragraph under them usually gives the finding, so it waits too.
      let next = this.held.at(-1)?.closest(".cell");
      while (next?.matches(".cell")) next = next.nextElementSibling;
      const sought = new URLSearchParams(location.search).has("highlight");
      this.finding = next?.matches("p") && !sought ? next : null;
      this.finding?.addEventListener("click", () => this.uncover());
      this.restore(0);
    }

    get result() {
      return ffnProgress.result(this.chapter, this.name);
    }

    restore(variant) {
      this.show(variant);
      const notes = { right: "Last time you were right.", missed: "Last time you missed this one." };
      this.note.textContent = notes[this.result] ?? "";
      this.uncover();
      if (!this.result) this.held.forEach((output) => this.cover(output));
    }

    cover(output) {
      if (output.contains(target())) return; // a link to this figure
      const show = () => {
        this.uncover();
        output.tabIndex = -1;
        output.focus({ preventScroll: true });
      };
      const words = make("span", {}, "This shows the answer, so it waits for yours.");
      output.classList.add("ffn-held");
      this.finding?.classList.add("ffn-blurred");
      output.append(make("div", { className: "ffn-cover" }, words, button("Skip and show it", show)));
    }

    uncover() {
      this.finding?.classList.remove("ffn-blurred");
      for (const output of this.held) {
        output.classList.remove("ffn-held");
        output.querySelector(".ffn-cover")?.remove();
      }
    }

    record(outcome) {
      this.uncover();
      if (this.#reported) return;
      this.#reported = true;
      if (outcome === "shown" && this.result) return; // reading it again is no miss
      this.note.textContent = "";
      const names = questions.filter((q) => q.chapter === this.chapter).map((q) => q.name);
      ffnProgress.record(this.chapter, names, this.name, outcome === "right" ? outcome : "missed");
      tally();
    }

    show(place) {
      this.#shown = place % this.variants.length;
      this.#reported = false;
      const variant = this.variants[this.#shown];
      variant.reset();
      if (!variant.root.matches(".ffn-ready > *")) this.root.firstChild.replaceWith(variant.root);
      return variant;
    }

    next() {
      this.show(this.#shown + 1).form.querySelector("input, button").focus();
    }
  }

  // The review page deals a few at a time. It mixes the chapters, and leaves those that
  // the reader has not begun until last.
  function review(list) {
    const HAND = 5;
    const places = new Map(questions.map((each) => [each, each.root.closest(".ffn-review > *")]));
    const more = button("", () => deal()[0].root.querySelector("input, button").focus());
    let waiting = [];

    function deal() {
      if (!waiting.length) waiting = ordered();
      const hand = waiting.splice(0, HAND);
      for (const each of hand)
        each.restore(each.result ? Math.floor(Math.random() * each.variants.length) : 0);
      more.textContent = waiting.length ? "More questions" : "Start again";
      list.replaceChildren(...hand.map((each) => places.get(each)), more);
      return hand;
    }

    function ordered() {
      const keyed = questions.map((each) => {
        const chapter = questions.filter((other) => other.chapter === each.chapter);
        const begun = chapter.some((other) => other.result);
        const rank = begun ? ["missed", "", "right"].indexOf(each.result) : 3;
        return { each, rank, place: chapter.indexOf(each) };
      });
      return keyed.sort((a, b) => a.rank - b.rank || a.place - b.place).map(({ each }) => each);
    }

    deal();
    return () => {
      waiting = [];
      deal();
    };
  }

  // Under the page: how the reader has done, and the button that forgets it.
  const score = make("span", { role: "status" });
  const forget = button("");
  function tally(undo) {
    const count = (result) => questions.filter((each) => each.result === result).length;
    const tried = `${questions.length - count("")} of this page's ${questions.length} questions`;
    const kept = ffnProgress.stored
      ? "Your answers stay in this browser."
      : "This browser will not store your answers.";
    score.textContent = `You have tried ${tried}, and missed ${count("missed")}. ${kept}`;
    forget.textContent = undo ? "Undo: bring them back" : "Forget my answers";
    forget.onclick = () => {
      const back = (undo ?? ffnProgress.forget)();
      startAgain();
      tally(back);
    };
  }

  const questions = all(".ffn-question").map((root) => new Question(root));
  if (!questions.length) return;
  const list = document.querySelector(".ffn-review");
  const startAgain = list ? review(list) : () => questions.forEach((each) => each.restore(0));
  const tools = make("p", { className: "ffn-score" }, score, forget);
  const link = document.querySelector(".bd-docs-nav a[href$='review.html']");
  if (link) score.after(make("a", { href: link.href }, "Review the core"));
  document.querySelector("article > section")?.append(tools);
  tally();
  addEventListener("hashchange", () => {
    for (const each of questions) if (each.held.some((o) => o.contains(target()))) each.uncover();
  });
})();
