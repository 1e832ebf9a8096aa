// "Copy as PyTorch": a script that trains the scene's layer on its points, with the package.
(globalThis.ffnWorkbench ??= {}).pytorch = (scene) => {
  "use strict";

  const { settings, points, plan, run } = scene;
  const { BATCH, BALANCE_WEIGHT, BIAS_RATE } = ffnWorkbench.training;
  const { layer, d_ff, activation, top_k, experts, chosen, balancing, depth, wiring, optimiser, learning_rate, seed } = settings;
  const kind = layer === "gated" ? "GLUFeedForward" : "PositionwiseFeedForward";
  const [mixed, deep, cut] = [experts > 1, depth > 1, top_k < d_ff];
  const [taxed, nudged] = [mixed && balancing === "loss", mixed && balancing === "bias"];
  const listed = (held) => JSON.stringify(points.filter((each) => each.held === held).map(({ x, label }) => [...x, label]));
  const made = (width) => mixed
    ? `ft.MoELayer(${width}, ${d_ff}, ${experts}, top_k=${Math.min(chosen, experts)}, expert=ffn${nudged ? ", bias_balancing=True" : ""})`
    : `ffn(${width}, ${d_ff})`;
  const wired = `norm="${["pre", "post"].includes(wiring) ? wiring : "none"}", residual=${wiring === "bare" ? "False" : "True"}, dropout=0.0`;
  const loss = "loss = F.cross_entropy(model(batch[:, :2]), batch[:, 2].long())";
  const tested = points.some((each) => each.held);
  const work = [
    `for step in range(${run.steps || plan.round}):`,
    `    batch = train[torch.randint(len(train), (${BATCH},))]`,
    ...(taxed || nudged ? ["    with ft.collect_routing(model) as routings:", `        ${loss}`] : [`    ${loss}`]),
    taxed && `    loss = loss + ${BALANCE_WEIGHT} * routings.balance_loss()`,
    "    optimiser.zero_grad()",
    "    loss.backward()",
    "    optimiser.step()",
    nudged && `    routings.update_biases(${BIAS_RATE})`,
    tested && "right = model(held_out[:, :2]).argmax(dim=-1) == held_out[:, 2]",
  ].filter(Boolean);
  return [
    "from functools import partial",
    "",
    "import torch",
    "from torch.nn import functional as F",
    "",
    "import ffn_teach as ft",
    cut && "from ffn_teach.probes import keep_top_k",
    "",
    "# Each point is two numbers and its class: 0 is blue, and 1 orange.",
    `train = torch.tensor(${listed(false)}).float()`,
    tested && `held_out = torch.tensor(${listed(true)}).float()`,
    "",
    `torch.manual_seed(${seed})  # torch draws other weights and batches than the page does`,
    `ffn = partial(ft.${kind}, dropout=0.0, activation="${activation}", bias=True)`,
    ...(deep
      ? [
          `wiring = dict(${wired})`,
          `stack = [ft.FFNSublayer(${made(8)}, 8, **wiring) for _ in range(${depth})]`,
          "model = torch.nn.Sequential(torch.nn.Linear(2, 8), *stack, torch.nn.Linear(8, 2))",
        ]
      : [`model = ${made(2)}`]),
    ...(mixed && !deep
      ? [
          `angles = 2 * torch.pi * (torch.arange(${experts}) + 0.4) / ${experts}  # an equal slice for each expert`,
          "rows = 0.1 * torch.stack([angles.cos(), angles.sin()], dim=1)",
          `model.gate.load_state_dict({"weight": rows, "bias": torch.zeros(${experts})})`,
        ]
      : []),
    `optimiser = torch.optim.${optimiser === "sgd" ? "SGD" : "Adam"}(model.parameters(), lr=${learning_rate})`,
    "",
    ...(cut ? [`with keep_top_k(model, ${top_k}):`, ...work.map((line) => `    ${line}`)] : work),
    `print(f"loss {loss.item():.3f}${tested ? ", held-out accuracy {right.float().mean():.0%}" : ""}")`,
    "",
  ].filter((line) => line !== false).join("\n");
};
