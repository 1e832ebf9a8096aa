from ffn_teach.exercises.recipes import margin

FLAWED = {
    "trivial_accuracy": [
        lambda a, b: (b == a.median()).float().mean(),
        lambda a, b: (b == a.max()).float().mean(),
        lambda a, b: (b == a.unique(return_counts=True)[1].argmax()).float().mean(),
    ],
    "margin": [
        lambda a, b: margin((a - b).abs(), 0 * b),
        lambda a, b: margin(a, b) * 1.96 / 2.776,
        lambda a, b: margin(a.sub_(b), 0 * b),
    ],
}
