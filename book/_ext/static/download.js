// Saving a page's source. A notebook from a served book leads back to that copy.
(() => {
  "use strict";

  const SITE = "https://the-book.invalid/"; // as in addresses.py
  const here = location.origin + location.pathname;

  function save(name, text) {
    const file = new Blob([text], { type: "application/octet-stream" });
    const link = { href: URL.createObjectURL(file), download: name };
    Object.assign(document.createElement("a"), link).click();
  }

  // From a folder, a browser shows a text file in place of saving it, and lets a page
  // read none. It does run scripts, so each source has a twin that calls saveSource.
  function fromFolder(link) {
    window.saveSource = (text) => save(link.download, text);
    const twin = Object.assign(document.createElement("script"), { src: `${link.href}.js` });
    document.head.append(twin);
  }

  async function fromServer(link) {
    const root = new URL(document.documentElement.dataset.content_root, here).href;
    const site = root.replaceAll("(", "%28").replaceAll(")", "%29"); // for Markdown's links
    const answer = await fetch(`${link.href}.served.json`).catch(() => null);
    if (!answer?.ok) return location.assign(link.href); // the browser says what is wrong
    save(link.download, (await answer.text()).replaceAll(SITE, () => site));
  }

  const links = ".dropdown-download-buttons a, article a[href*='_sources/']";
  for (const link of document.querySelectorAll(links)) {
    link.removeAttribute("target");
    link.download = link.pathname.split("/").at(-1);
    if (!link.pathname.includes("/_sources/")) continue;
    if (link.protocol !== "file:" && !link.download.endsWith(".ipynb")) continue;
    link.addEventListener("click", (event) => {
      event.preventDefault();
      (link.protocol === "file:" ? fromFolder : fromServer)(link);
    });
  }
})();
