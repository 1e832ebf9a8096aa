// Starts each workbench when the reader comes near it, and listens to its controls.
(() => {
  "use strict";

  const { Bench, Scene, pytorch } = ffnWorkbench;
  const { seedOf, toQuery, fromQuery, pack, unpack } = ffnWorkbench.keeping;
  const framed = location.protocol === "about:"; // in a notebook, where a scene has no address
  // When a control has anything to do.
  const APPLIES = {
    chosen: ({ experts }) => experts > 1,
    balancing: ({ experts }) => experts > 1,
    shade: ({ experts }) => experts > 1,
    wiring: ({ depth }) => depth > 1,
  };

  /** The scene that a link has just asked for, or else the work kept in this tab, or else a new one. */
  function open(root, plan) {
    const linked = location.hash === `#${root.id}` && location.search;
    if (!framed && !(linked && performance.getEntriesByType("navigation")[0]?.type === "navigate")) {
      try {
        const kept = sessionStorage.getItem(root.id);
        if (kept) return unpack(plan, kept);
      } catch {} // storage is blocked, or holds something else: start afresh
    }
    if (!linked) return new Scene(plan);
    const { scene, ignored } = fromQuery(plan, location.search);
    if (ignored.length) {
      root.querySelector(".wb-notice").textContent = `The link asked for values that this workbench does not offer, so these were ignored: ${ignored.join(", ")}.`;
    }
    return scene;
  }

  function showSettings(root, { plan, settings }) {
    for (const input of root.querySelectorAll("input")) {
      const { name } = input.dataset, control = plan.controls[name], place = control?.values.indexOf(settings[name]);
      input.disabled = APPLIES[name]?.(settings) === false;
      if (!control) input.value = settings.seed;
      else if (input.type === "radio") input.checked = +input.value === place;
      else {
        // A k above what there is to choose from takes all that there is.
        const beyond = (name === "chosen" && settings.chosen > settings.experts) || (name === "top_k" && settings.top_k > settings.d_ff);
        input.value = place;
        input.nextElementSibling.textContent = input.ariaValueText = beyond ? "all" : control.labels[place];
      }
    }
    root.dataset.brush = settings.brush;
    root.dataset.shade = settings.experts > 1 ? settings.shade : "answer";
  }

  function copy(text, button, done) {
    const invitation = (button.invitation ??= button.textContent);
    navigator.clipboard?.writeText(text).then(
      () => {
        button.textContent = done;
        setTimeout(() => (button.textContent = invitation), 2500);
      },
      () => {}, // refused: the text is on the screen too
    );
  }

  function start(root) {
    const plan = JSON.parse(root.querySelector("script").textContent);
    const scene = open(root, plan), bench = new Bench(root, scene);
    function choose(name, value) {
      const { run } = scene;
      scene.set(name, value);
      if (scene.diverged) scene.restart();
      if (name === "points" && value === "none") scene.set("brush", "blue");
      showSettings(root, scene);
      if (scene.run === run && ["brush", "shade"].includes(name)) bench.changed();
      else bench.renewed();
    }
    const ACTIONS = {
      train() {
        bench.eager = !bench.training && !scene.target;
        bench.train(bench.training ? 0 : plan.round);
      },
      step() {
        bench.eager = false;
        bench.train(1);
      },
      again() {
        scene.restart();
        if (plan.example) scene.token.set(plan.token);
        scene.target?.set(plan.target);
        bench.eager = false;
        bench.renewed();
        if (document.activeElement.closest(".wb-alarm")) bench.one(".wb-transport [data-does=again]").focus();
      },
      roll: () => choose("seed", seedOf(scene.settings.seed + 1) ?? 1),
      challenge: (button) => bench.showChallenge(+button.value),
      link(button) {
        history.replaceState(history.state, "", `${toQuery(scene)}#${root.id}`);
        bench.one(".wb-notice").textContent = "";
        bench.toast("The link is in the address bar.");
        copy(location.href, button, "Link copied");
      },
      script(button) {
        if (!scene.trainable.length) return bench.toast("Paint some points first.");
        const box = Object.assign(bench.one(".wb-script"), { hidden: false, value: pytorch(scene) });
        copy(box.value, button, "Script copied");
      },
    };
    root.addEventListener("click", ({ target }) => {
      const button = target.closest("[data-does]");
      if (button) ACTIONS[button.dataset.does](button);
      // The shape that is already picked can be picked again, to undo the painting.
      else if (target.dataset.name === "points" && scene.painted) choose("points", plan.controls.points.values[target.value]);
    });
    root.addEventListener("input", ({ target }) => {
      const { name } = target.dataset;
      if (plan.controls[name]) choose(name, plan.controls[name].values[target.value]);
    });
    root.addEventListener("change", ({ target }) => {
      if (target.dataset.name !== "seed") return;
      if (seedOf(target.value)) return choose("seed", seedOf(target.value));
      bench.toast(`A seed is a whole number from 1 to ${target.max}.`);
      showSettings(root, scene);
    });

    root.addEventListener("ffn-step", ({ detail }) => detail > 0 && plan.round && ACTIONS.step()); // a lecturer's clicker

    const rows = bench.one(".wb-rows");
    rows.addEventListener("pointerover", ({ target }) => bench.light(0, target.closest("tbody tr")?.sectionRowIndex));
    rows.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && bench.light(0));
    rows.addEventListener("keydown", (event) => {
      const step = { ArrowUp: -1, ArrowDown: 1 }[event.key], all = rows.querySelectorAll("tbody tr");
      if (!step) return;
      event.preventDefault();
      const n = ((bench.lit.unit ?? (step > 0 ? -1 : 0)) + step + all.length) % all.length;
      bench.light(0, n);
      all[n].scrollIntoView({ block: "nearest" });
    });

    new IntersectionObserver((entries) => {
      bench.visible = entries.at(-1).isIntersecting;
      bench.wake();
    }).observe(root);
    document.addEventListener("visibilitychange", () => {
      try {
        if (document.hidden && !framed) sessionStorage.setItem(root.id, pack(scene));
      } catch {} // storage is blocked or full: the work lasts as long as the page
    });
    showSettings(root, scene);
    return bench;
  }

  function watch(root) {
    const begin = () => (root.bench ??= start(root));
    const near = new IntersectionObserver((entries) => entries.some((each) => each.isIntersecting) && begin(), { rootMargin: "300px" });
    near.observe(root);
    addEventListener("beforeprint", () => {
      const bench = begin();
      for (let n = 0; n < 3; n++) bench.work(Infinity); // the job in hand, an update and its polish
    });
  }
  // The script is loaded apart from the page's others, and may arrive before the page does.
  const watchAll = () => document.querySelectorAll(".ffn-workbench").forEach(watch);
  if (document.readyState === "loading") addEventListener("DOMContentLoaded", watchAll);
  else watchAll();

  // A notebook's frame takes the scene's height, and the theme of the text around it.
  if (framed && frameElement) {
    new ResizeObserver(() => (frameElement.style.height = `${document.body.offsetHeight}px`)).observe(document.body);
    const follow = () => {
      const [red] = parent.getComputedStyle(frameElement).color.match(/[\d.]+/);
      document.documentElement.dataset.theme = red > 128 ? "dark" : "light";
    };
    follow();
    setInterval(follow, 1000); // no event tells of a new theme in both JupyterLab and Colab
  }
})();
