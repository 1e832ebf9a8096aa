"""A reader's hands on a workbench."""

from playwright.sync_api import expect

from ffn_teach.figures import workbench

SCENES = workbench.scenes()
PHONE = {
    "viewport": {"width": 390, "height": 844},
    "has_touch": True,
    "is_mobile": True,
}


class Bench:
    def __init__(self, page, scene, within=None):
        self.page, self.scene = page, SCENES[scene]
        self.root = (within or page).locator(".ffn-workbench")
        self.plane = self.root.locator(".wb-plane").first
        self.rows = self.root.locator("tbody tr")
        self.plane.scroll_into_view_if_needed()
        self.rest()

    def rest(self):
        """Wait until it has finished training and drawing."""
        self.root.evaluate("""async (root) => {
            do await new Promise(requestAnimationFrame);
            while (root.bench?.busy !== false);
        }""")

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True).last

    def press(self, name):
        self.button(name).click()
        self.rest()

    def set(self, name, value):
        place = self.scene["controls"][name]["values"].index(value)
        inputs = self.root.locator(f"[data-name={name}]")
        if inputs.count() == 1:
            inputs.fill(str(place))
        else:
            inputs.nth(place).click()
        self.rest()

    def figure(self, name):
        return self.root.locator(f"[data-figure={name}]").first.inner_text()

    def cells(self, row):
        return self.rows.nth(row - 1).locator("td").all_inner_texts()

    def handle(self, name):
        return self.button(f"{name}, with the arrow keys")

    def pixel(self, x, y):
        """Where a point of the plane is on the screen."""
        box, extent = self.plane.bounding_box(), self.scene["extent"]
        return (
            box["x"] + box["width"] * (1 + x / extent) / 2,
            box["y"] + box["height"] * (1 - y / extent) / 2,
        )

    def drag(self, start, *points, finger=False):
        """From a handle's name or a point, through points of the plane."""
        self.plane.scroll_into_view_if_needed()
        if isinstance(start, str):
            box = self.handle(start).bounding_box()
            first = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        else:
            first = self.pixel(*start)
        path = [self.pixel(*point) for point in points]
        if finger:
            session = self.page.context.new_cdp_session(self.page)
            events = [("Start", [first]), *(("Move", [at]) for at in path), ("End", [])]
            for kind, places in events:
                touches = [{"x": x, "y": y} for x, y in places]
                event = {"type": f"touch{kind}", "touchPoints": touches}
                session.send("Input.dispatchTouchEvent", event)
        else:
            self.page.mouse.move(*first)
            self.page.mouse.down()
            for at in path:
                self.page.mouse.move(*at)
            self.page.mouse.up()
        self.rest()

    def met(self):
        """The challenges that it shows as met."""
        pips = self.root.locator(".wb-pips button").all_inner_texts()
        return [n for n, pip in enumerate(pips, 1) if pip == "✓"]

    def says(self, words):
        expect(self.root.get_by_text(words).first).to_be_visible()
