"""The shapes of a graph's outputs, in the labels of its inputs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import sympy
from torch import fx
from torch.utils._pytree import tree_leaves

from lengthwise.exporter.annotation import BATCH, Annotation, Output, OutputLength, is_length
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.graph import formulas
from lengthwise.exporter.graph.sizes import Expr, Symbols, shape_of
from lengthwise.exporter.sources.description import dtype_name


def with_outputs(
    annotation: Annotation,
    graph: fx.Graph,
    names: Sequence[str],
    given: Mapping[str, Mapping[str, Any]],
) -> Annotation:
    """`given` has the user's own keys for some outputs, which come before what is inferred."""
    labeller = _Labeller(Symbols.of(graph, annotation), annotation)
    outputs = []
    for name, node in zip(names, tree_leaves(graph.output_node().args), strict=True):
        traced, keys = node.meta["val"], given.get(name, {})
        sizes = shape_of(traced)
        stated = keys.get("shape", [None] * len(sizes))
        if len(stated) != len(sizes):
            raise ExportError(
                f"output '{name}' has {len(sizes)} axes, but its shape has {len(stated)}"
            )
        shape = tuple(labeller.axis(name, *pair) for pair in zip(sizes, stated, strict=True))
        if shape.count(BATCH) != 1:
            raise ExportError(
                f"output '{name}' has the shape ({', '.join(map(str, shape))}), which does not say "
                "which part is whose. Return it with the batch axis exactly once, or leave it out "
                "of `outputs`."
            )
        dtype = dtype_name(traced.dtype, f"output '{name}'")
        outputs.append(Output(name, dtype, **{**keys, "shape": shape}))
    _require_counts(outputs, labeller.lengths)
    return replace(annotation, outputs=tuple(outputs), output_lengths=labeller.lengths)


class _Labeller:
    """Names sizes, and collects a formula for each new length."""

    def __init__(self, symbols: Symbols, annotation: Annotation) -> None:
        self.lengths = dict(annotation.output_lengths)
        self._symbols = symbols
        self._inputs = {size: label for label, size in symbols.by_label.items() if size.is_Symbol}
        self._known: dict[Expr, str] = dict(self._inputs)

    def axis(self, output: str, size: Expr, stated: str | int | None) -> str | int:
        if stated in self.lengths:
            return stated
        is_new = isinstance(stated, str) and stated not in self._symbols.by_label
        inferred = self._infer(output, size, str(stated) if is_new else None)
        if stated is not None and stated != inferred:
            raise ExportError(
                f"output '{output}' has the axis {inferred} where its shape has {stated}"
            )
        return inferred

    def _infer(self, output: str, size: Expr, name: str | None) -> str | int:
        if size.is_Number:
            return int(size)
        if not size.free_symbols <= self._inputs.keys():
            raise ExportError(
                f"a size of output '{output}' depends on the data. Return each row's count too, "
                f'and say so: outputs={{"{output}": "(b, l_out)", "count": "(b)"}}, '
                'lengths={"l_out": {"from_output": "count"}, ...}'
            )
        for known, label in self._known.items():
            if name in (None, label) and self._symbols.same(known, size):
                return label
        alone = size.xreplace({self._symbols.batch: sympy.Integer(1)})
        if self._symbols.probe(alone) != self._symbols.probe(size):
            raise ExportError(
                f"output '{output}' joins the batch with another axis. Return it with the batch "
                "as an axis of its own."
            )
        is_ragged = self._symbols.is_ragged(alone)
        label = name or self._unused(
            ("l_" if is_ragged else "m_") + re.sub(r"\W", "_", output, flags=re.ASCII)
        )
        if is_ragged or is_length(label):
            if (formula := formulas.write(alone, self._inputs)) is None or not is_length(label):
                raise ExportError(
                    f"no formula was found for a length of output '{output}'. Name it l_NAME in "
                    "`outputs`, and give its `formula` in `lengths`."
                )
            self.lengths[label] = OutputLength(formula=formula)
        self._known[size] = label
        return label

    def _unused(self, label: str) -> str:
        taken = {*self._known.values(), *self._symbols.by_label, *self.lengths}
        candidates = (label, *(f"{label}_{number}" for number in range(2, len(taken) + 3)))
        return next(candidate for candidate in candidates if candidate not in taken)


def _require_counts(outputs: Sequence[Output], lengths: Mapping[str, OutputLength]) -> None:
    counts = [x.name for x in outputs if x.shape == (BATCH,) and "int" in x.dtype]
    for label, length in lengths.items():
        if length.from_output not in (None, *counts):
            raise ExportError(
                f"{label} is read from '{length.from_output}', which must be an integer output of "
                f"shape (b). The model has: {', '.join(counts) or 'none'}."
            )
