# A view takes the keys of "Link to this view". The page opens on the first.
# `note` shows while the view is exactly this one, and `advice` while its text and model are.
# tests/book/playground/test_suggestions.py checks what each note says.
- title: Silence a unit
  view: {model: ReLU, text: The function ret, layer: 0, unit: 71, hold: "0:71:0"}
  note: >-
    One unit of 768 is silenced, and “return” becomes “retrieve”: the chance
    of “u” falls from 90% to 19%.
  advice: Silence and Release act on the chosen unit. Try them on unit 71, and on others.
- title: Raise a unit
  view: {model: ReLU, text: "The value of the ", layer: 2, unit: 200, hold: "2:200:20"}
  note: >-
    Unit 200 is active on the rows of dashes that rule off tables. Held at 20, far above
    anything it reaches by itself, it makes the model draw one.
  advice: Slide the held value, and find where the words come back.
- title: Keep a few units
  view: {model: ReLU, text: If the exception is rai, layer: 0, keep: 32}
  note: >-
    Each FFN keeps its 32 largest units of 256, and the loss stays at 0.72, because
    most of the rest were silent anyway.
  advice: Keep 4, and the spelling breaks.
- title: Turn off an FFN
  view: {model: ReLU, text: If the exception is rai, layer: 0, "off": 0}
  note: >-
    Without the first FFN the model cannot spell: the loss goes from 0.72 to 2.73.
  advice: With block 0's FFN on, turn off that of block 1 or 2. The loss rises far less.
- title: Shut a gate
  view: {model: SwiGLU, text: the cla, layer: 0, unit: 73}
  note: >-
    On the “a”, unit 73 has an up branch of −2.3 and an open gate.
  advice: >-
    Choose the “e”: the up branch is nearly the same, but the gate is shut, and almost nothing passes.
- title: Turn off an expert
  view: {model: MoE, text: The function ret, layer: 0, close: "0:5"}
  note: >-
    The router wants expert 5 for this “t”. With it off, the third choice joins the second, and
    the chance of “u” falls from 91% to 29%.
  advice: Experts are not spare copies of one another. Turn off others, and compare.
- title: Use every expert
  view: {model: MoE, text: The function ret, layer: 0, top_k: 8}
  note: >-
    All 8 experts run, four times the usual work, and the loss stays at 0.86. The router
    was trained to pick 2, and gives the other 6 almost no weight.
  advice: >-
    Lower the number chosen. Here even 1 will do, which is not so in a real model such as Granite.
