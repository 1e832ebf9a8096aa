// A button of the class ffn-present makes its figure fill the screen, until Escape.
// Meanwhile the figure has the class ffn-presented, and hears "ffn-step" events, with a
// detail of 1 or -1, from the arrow keys and from a clicker.
(() => {
  "use strict";

  const STEPS = { ArrowRight: 1, PageDown: 1, ArrowLeft: -1, PageUp: -1 };
  const STYLE = `@media screen {
    html:has(.ffn-presented) { overflow: hidden; }
    figure.ffn-presented {
      position: fixed !important;
      inset: 0;
      z-index: 2000;
      box-sizing: border-box;
      max-width: none !important;
      margin: 0 !important;
      border: 0 !important;
      border-radius: 0 !important;
      overflow: auto;
      outline: none !important;
      background: var(--pst-color-background, Canvas);
    }
  }`;
  document.head.append(Object.assign(document.createElement("style"), { textContent: STYLE }));
  let shown = null;

  function enter(button) {
    const figure = button.closest("figure");
    const behind = [];
    for (let each = figure; each !== document.body; each = each.parentElement)
      behind.push(...[...each.parentElement.children].filter((c) => c !== each && !c.inert));
    shown = { figure, button, behind, top: scrollY };
    for (const each of behind) each.inert = true;
    figure.classList.add("ffn-presented");
    button.textContent = "Leave";
    figure.tabIndex = -1;
    figure.focus({ preventScroll: true });
    // An iPhone has no full screen, and a frame may be refused it: then it fills the window.
    figure.requestFullscreen?.().catch(() => {});
  }

  async function leave() {
    const { figure, button, behind, top } = shown;
    shown = null;
    figure.classList.remove("ffn-presented");
    figure.removeAttribute("tabindex");
    button.textContent = "Present";
    for (const each of behind) each.inert = false;
    if (document.fullscreenElement === figure) await document.exitFullscreen();
    button.focus({ preventScroll: true });
    scrollTo({ top, behavior: "instant" });
  }

  document.addEventListener("click", ({ target }) => {
    const button = target.closest(".ffn-present");
    if (button) shown ? leave() : enter(button);
  });
  document.addEventListener("fullscreenchange", () => {
    if (shown && !document.fullscreenElement) leave();
  });
  document.addEventListener("keydown", (event) => {
    if (!shown || event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === "Escape") return leave();
    const used = event.defaultPrevented || event.target.matches("input, select");
    if (!(event.key in STEPS) || (used && event.key.startsWith("Arrow"))) return;
    event.preventDefault();
    shown.figure.dispatchEvent(new CustomEvent("ffn-step", { detail: STEPS[event.key] }));
  });
})();
