"""Push the built book's notebooks to the branch from which Colab opens them.

Each one installs the package from the commit that is checked out, and links to the site.
The branch holds nothing else, and is replaced each time.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from addresses import BRANCH, SITE, WHEEL
from downloads import SERVED

ROOT = Path(__file__).parents[2]
AUTHOR = ["-c", "user.name=The book's build", "-c", "user.email=build@the-book.invalid"]


def git(*arguments: str, given: bytes = b"", index: str = "") -> str:
    done = subprocess.run(
        ["git", *arguments],
        cwd=ROOT,
        env=os.environ | ({"GIT_INDEX_FILE": index} if index else {}),
        input=given,
        stdout=subprocess.PIPE,
        check=True,
    )
    return done.stdout.decode().strip()


def main() -> None:
    config = yaml.safe_load((ROOT / "_config.yml").read_text(encoding="utf-8"))
    repository = config["repository"]["url"] or os.environ.get("BOOK_REPOSITORY")
    site = config["html"]["baseurl"] or os.environ.get("BOOK_SITE")
    if not (repository and site):
        sys.exit("Set repository.url and html.baseurl in _config.yml, and build again.")
    sources = ROOT / "_build" / "html" / "_sources"
    notebooks = sorted(sources.rglob(f"*{SERVED}"))
    if not notebooks:
        sys.exit("Build the book first: make book")

    commit = git("rev-parse", "HEAD")
    wheel = f'PACKAGE = \\"{SITE}_static/{WHEEL}'
    with tempfile.TemporaryDirectory() as folder:
        index = f"{folder}/index"  # of its own, so the checkout stays as it is
        for path in notebooks:
            text = path.read_text(encoding="utf-8")
            # The site's wheel changes with the site. A reader's saved copy does not.
            text = text.replace(wheel, f'PACKAGE = \\"git+{repository}@{commit}')
            text = text.replace(SITE, site.rstrip("/") + "/")
            blob = git("hash-object", "-w", "--stdin", given=text.encode())
            name = path.relative_to(sources).as_posix().removesuffix(SERVED)
            entry = f"100644,{blob},{name}"
            git("update-index", "--add", "--cacheinfo", entry, index=index)
        tree = git("write-tree", index=index)
    made = git(*AUTHOR, "commit-tree", tree, "-m", f"Notebooks for Colab, of {commit}")
    git("push", "--force", "origin", f"{made}:refs/heads/{BRANCH}")


if __name__ == "__main__":
    main()
