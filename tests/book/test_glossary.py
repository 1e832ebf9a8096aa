"""The glossary: its table of other libraries' names, and its terms."""

import re
from collections import Counter

import pytest
import torch

from ffn_teach import probes
from tests.helpers import ROOT

transformers = pytest.importorskip("transformers")


def column(heading):
    page = (ROOT / "book" / "glossary.md").read_text(encoding="utf-8")
    lines = page.split("## Terms")[0].replace("`", "").splitlines()
    rows = [[c.strip() for c in line.split("|")] for line in lines if "|" in line]
    place = rows[0].index(heading)
    return {row[1]: row[place] for row in rows[2:] if row[place]}


@pytest.mark.parametrize(("family", "heading"), [("llama", "Llama"), ("gpt2", "GPT-2")])
def test_each_name_is_that_part_of_a_real_model(family, heading):
    names = column(f"transformers' {heading}")
    sizes = {names["d_model"]: 8, names["d_ff"]: 24}
    config = transformers.AutoConfig.for_model(
        family, num_hidden_layers=1, num_attention_heads=2, **sizes
    )
    (site,) = probes.find_ffns(transformers.AutoModel.from_config(config))
    assert (site.d_model, site.d_ff) == (8, 24)
    assert site.name.endswith(names["the FFN"])
    ours, x = probes.extract(site), torch.randn(5)
    activation = getattr(site.module, names["the activation function"])
    torch.testing.assert_close(activation(x), ours.activation(x))
    for name, matrix in ours.named_children():
        if isinstance(matrix, torch.nn.Linear):
            theirs = getattr(site.module, names[name]).weight
            assert matrix.weight.equal(theirs.T if family == "gpt2" else theirs)


def test_no_name_has_two_meanings():
    """Search shows the first row with a name, whatever its case, hyphens or plural."""
    page = (ROOT / "book" / "glossary.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| \[(.+?)\]\(.*", page, re.M)
    names = [name for row in rows for name in row.split(", ")]
    names += re.findall(r"\*(.+?)\*", page)
    counts = Counter(re.sub(r"[\W_]|s$", "", name.lower()) for name in names)
    assert counts["neuron"] == counts["moe"] == 1
    assert [name for name, count in counts.items() if count > 1] == []
