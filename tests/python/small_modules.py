"""Small modules from a function and a few layers, and their trip through the exporter's plan."""

import math
from dataclasses import replace

import torch
from torch import nn

from lengthwise.exporter.checking import planning
from lengthwise.exporter.graph.runtime import load_graph
from lengthwise.exporter.graph.serializing import serialize
from lengthwise.exporter.passes.lowering import lowered
from lengthwise.exporter.samples import check
from lengthwise.exporter.sources.description import describe
from lengthwise.exporter.target import Target
from lengthwise.exporter.tracing.trace import uncompiled

CHANNELS = 4
SEQUENCE = "(b, 4, l_t)"
IMAGE = "(b, 4, l_h, l_w)"

_EXAMPLE_SIZES = {"l_t": 30, "l_s": 21, "l_h": 14, "l_w": 19, "m_c": 3}


class Function(nn.Module):
    """Calls `function(*inputs, *layers)`."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function = function
        self.layers = nn.ModuleList(layers)
        generator = torch.Generator().manual_seed(0)
        # The default weights of a norm, ones and zeros, would hide a rule that forgets them.
        for weight in self.parameters():
            weight.data = torch.randn(weight.shape, generator=generator) / 2

    def forward(self, *inputs):
        return self.function(*inputs, *self.layers)


def described(module, *shapes, longest=40, **lengths):
    """Float inputs of these shapes. Each keyword gives more keys for a length."""
    inputs = {f"x{index}": shape for index, shape in enumerate(shapes or [SEQUENCE])}
    generator = torch.Generator().manual_seed(0)
    example, limits = {}, {}
    for name, shape in inputs.items():
        axes = [axis for axis in shape.strip("()").split(", ") if axis != "b"]
        sizes = [_EXAMPLE_SIZES.get(axis) or int(axis) for axis in axes]
        example[name] = torch.randn(sizes, generator=generator)
        limits |= {a: {"max": longest, **lengths.get(a, {})} for a in axes if a.startswith("l_")}
    return describe(module, inputs, example, limits)


def planned(module, *shapes, dtype="float32", layout="padded", **options):
    return planning.plan(described(module, *shapes, **options), Target(dtype=dtype), layout)


def stored_graph(plan):
    """Runs the plan as a server would."""
    return load_graph(serialize(lowered(plan.program), "float32"))


def worst_error(plan, fill=None):
    """Of the program and of its stored graph. `fill` replaces the padding of float inputs."""
    annotation = plan.annotation
    if fill is not None:
        inputs = [replace(x, pad=fill) if "float" in x.dtype else x for x in annotation.inputs]
        annotation = replace(annotation, inputs=tuple(inputs))
    runs = uncompiled(plan.program), stored_graph(plan)
    return max(check.compare(run, annotation, plan.cases, math.inf).error for run in runs)
