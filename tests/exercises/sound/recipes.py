import math
import statistics
from collections import Counter


def by_counter(train, held_out):
    ((commonest, _),) = Counter(train.tolist()).most_common(1)
    return held_out.tolist().count(commonest) / len(held_out)


SOUND = {
    "trivial_accuracy": by_counter,
    "margin": lambda a, b: 2.7764 * statistics.stdev((b - a).tolist()) / math.sqrt(5),
}
