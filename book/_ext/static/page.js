// What every page needs: the code switch, and mends to the theme.
(() => {
  "use strict";

  const html = document.documentElement;
  const all = (selector) => [...document.querySelectorAll(selector)];

  // The code switch. The page's head has already applied the stored choice.
  const codeSwitch = document.getElementById("ffn-show-code");
  function showCode(shown) {
    codeSwitch.checked = shown;
    html.toggleAttribute("data-all-code", shown);
    // Hidden in this way, code is still found by the browser's own search.
    for (const code of all(".ffn-code")) code.hidden = shown ? false : "until-found";
  }
  if (codeSwitch) {
    showCode(html.hasAttribute("data-all-code"));
    codeSwitch.addEventListener("change", () => {
      const top = (element) => element.getBoundingClientRect().top;
      const text = all("article :is(h1, h2, p, .cell_output):not(.ffn-code *, details *)");
      const reading = text.find((element) => top(element) > 0) ?? text.at(-1);
      const before = top(reading);
      showCode(codeSwitch.checked);
      scrollBy({ top: top(reading) - before, behavior: "instant" });
      localStorage.setItem("ffn-all-code", codeSwitch.checked ? "shown" : "");
    });
    // Being led into hidden code turns the switch on, for this visit alone.
    document.addEventListener("beforematch", () => showCode(true));
    const follow = () => {
      const target = document.getElementById(location.hash.slice(1));
      if (!target?.closest(".ffn-code")) return;
      showCode(true);
      target.scrollIntoView({ behavior: "instant" });
    };
    addEventListener("load", follow); // by when the copy buttons have named the cells
    addEventListener("hashchange", follow);
  }

  html.classList.toggle("ffn-on-a-slide", window.name === "ffn-slide");

  // Paper is white, whatever the theme.
  let theme;
  addEventListener("beforeprint", () => {
    theme ??= html.dataset.theme;
    html.dataset.theme = "light";
  });
  addEventListener("afterprint", () => ([html.dataset.theme, theme] = [theme ?? "light", null]));

  // The theme measures every block of code, to give those that scroll a tab stop. To answer
  // for a folded block the browser must lay it out, which takes longer than the rest of a
  // chapter. So a block claims to scroll for as long as it is folded.
  for (const code of all(":is(.ffn-code, details) pre"))
    for (const [size, folded] of [["scrollWidth", 1], ["clientWidth", 0]])
      Object.defineProperty(code, size, {
        get: () =>
          code.closest("[hidden], details:not([open])")
            ? folded
            : Reflect.get(Element.prototype, size, code),
      });

  // The theme blurs its buttons, to dismiss their tooltips. A keyboard must keep its place.
  for (const button of all(".bd-header-article button"))
    button.blur = () => button.matches(":focus-visible") || HTMLElement.prototype.blur.call(button);

  // The theme leaves the book's title outside every landmark, where a screen reader skips it.
  for (const title of all(".navbar-brand"))
    Object.assign(title.parentElement, { role: "navigation", ariaLabel: "Front page" });

  // On a phone, a drawer closes once a place on this page is chosen from it.
  for (const drawer of all("dialog[id$='-sidebar-modal']"))
    drawer.addEventListener("click", (event) => {
      const link = event.target.closest("a");
      if (link?.pathname !== location.pathname) return;
      const target =
        document.getElementById(decodeURIComponent(link.hash.slice(1))) ??
        document.querySelector("article");
      target.tabIndex = -1;
      drawer.addEventListener("close", () => target.focus({ preventScroll: true }), { once: true });
      drawer.close();
    });
})();
