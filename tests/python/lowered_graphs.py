"""Small modules, lowered as an export lowers them and run on the server's runtime."""

import torch
from torch import nn
from torch.export import Dim
from torch.utils._pytree import tree_leaves

from lengthwise.exporter.graph.runtime import load_graph
from lengthwise.exporter.graph.serializing import serialize
from lengthwise.exporter.passes.lowering import lowered
from lengthwise.exporter.samples.check import relative_error
from lengthwise.exporter.tracing.pruning import pruned


class Module(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def stored(module, x, *others, limit=1e-5, is_pruned=False):
    """Checks the answers after every pass, and that the traced program still gives them too.

    An axis on which one of `others` differs from `x` is traced as free. An export prunes a
    trace, which decomposes many operators, and traces it again.
    """
    free = {
        axis: Dim.AUTO for y in others for axis in range(x.dim()) if y.shape[axis] != x.shape[axis]
    }
    with torch.no_grad():
        program = torch.export.export(module.eval(), (x.clone(),), dynamic_shapes=(free,))
        if is_pruned:
            program = torch.export.export(pruned(program), (x.clone(),), dynamic_shapes=(free,))
        traced = tree_leaves(program.module()(x.clone()))
        cases = [(y, tree_leaves(module(y.clone()))) for y in (x, *others)]
    results = []

    def check(name, graph):
        results.append(serialize(graph, "float32"))
        run = load_graph(results[-1])
        for y, expected in cases:
            for actual, wanted in zip(run([y]), expected, strict=True):
                assert actual.dtype == wanted.dtype, name
                assert relative_error(actual, wanted) <= limit, name

    lowered(program, check)
    with torch.no_grad():
        assert all(map(torch.equal, tree_leaves(program.module()(x.clone())), traced))
    return results[-1]


def ops(graph):
    return [call["op"].removeprefix("aten::").partition(".")[0] for call in graph.members["calls"]]


def calls(graph, op):
    """The arguments of each."""
    return [call["args"] for call in graph.members["calls"] if call["op"] == op]
