"""Take the README's picture: the front page's workbench, once it has trained."""

from pathlib import Path

from chromium import launch
from playwright.sync_api import sync_playwright

from ffn_teach._files import replacing
from ffn_teach.figures import workbench

PICTURE = Path(__file__).parents[1] / "workbench.png"


def main() -> None:
    with sync_playwright() as playwright:
        page = launch(playwright).new_page(viewport={"width": 860, "height": 900})
        page.set_content(workbench.page("index"))
        train = page.get_by_role("button", name="Train", exact=True)
        train.click()
        page.get_by_role("button", name="Pause").wait_for()
        train.wait_for(timeout=120_000)
        page.wait_for_timeout(5000)  # for the last shading, and for its notice to go
        figure = page.locator(".ffn-workbench").bounding_box()
        key = page.locator(".wb-key").bounding_box()
        assert figure and key
        figure["height"] = key["y"] - figure["y"]
        with replacing(PICTURE) as draft:
            draft.write_bytes(page.screenshot(clip=figure))


if __name__ == "__main__":
    main()
