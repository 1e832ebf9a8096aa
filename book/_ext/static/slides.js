// Starts a deck. A clicker walks through a figure's steps before it leaves the slide.
(() => {
  "use strict";

  const STEPS = { ArrowRight: 1, PageDown: 1, ArrowLeft: -1, PageUp: -1 };

  function go(by) {
    const field = Reveal.getCurrentSlide().querySelector(".ffn-explore input[name=step]");
    const next = +field?.value + by;
    if (next >= 0 && next <= +field.max)
      field.closest("figure").dispatchEvent(new CustomEvent("ffn-step", { detail: by }));
    else if (by > 0) Reveal.next();
    else Reveal.prev();
  }

  // A control in use keeps the arrows and the space bar. A clicker's keys always go on.
  const inUse = (event) => event.defaultPrevented || event.target.closest("section :focus");
  document.addEventListener("keydown", (event) => {
    if (!(event.key in STEPS) || event.altKey || event.ctrlKey || event.metaKey) return;
    const arrow = event.key.startsWith("Arrow");
    if (arrow && inUse(event) && !event.target.matches("button, summary")) return;
    event.preventDefault();
    go(STEPS[event.key]);
  });

  // The page's layout is kept: the figures already fit themselves to the screen.
  Reveal.initialize({
    disableLayout: true,
    display: "flex",
    hash: true,
    overview: false,
    touch: false, // a drag belongs to the figure
    transition: "none",
    viewDistance: 1, // so a scene that is left stops training
    mobileViewDistance: 1,
    scrollActivationWidth: null,
    slideNumber: "c/t",
    keyboardCondition: (event) => !(event.key in STEPS) && !(event.key === " " && inUse(event)),
    plugins: [RevealNotes],
  });
  // Printing does not wait for the fonts of slides that were never shown.
  for (const font of document.fonts) if (font.family.includes("MJX")) font.load();
  Reveal.on("slidechanged", () => document.activeElement.blur());
})();
