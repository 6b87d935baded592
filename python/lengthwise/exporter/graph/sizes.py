"""The size expressions of an exported graph, evaluated on numbers or on one length per row."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import sympy
import torch
from torch import Tensor, fx
from torch.utils._sympy.functions import Max, Min

from lengthwise.exporter.annotation import BATCH, Annotation
from lengthwise.exporter.graph.findings import NoRuleError

Expr: TypeAlias = Any  # sympy has no type annotations.
# An expression's values at a few fixed points. See Symbols.probe.
Probe = tuple[int, ...]

_PROBE_ROWS = (7, 11, 13, 17, 19, 23)
# Far above any stride, with every remainder of small divisors among them.
_PROBE_LENGTHS = (100_003, 141_422, 173_205, 223_608, 264_577, 331_664)


def _either(on_tensors: Callable[..., Any], on_numbers: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*values: Any) -> Any:
        like = next((value for value in values if isinstance(value, Tensor)), None)
        if like is None:
            return on_numbers(*values)
        return on_tensors(*(torch.zeros_like(like) + value for value in values))

    return apply


def _fold(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *values: functools.reduce(function, values)


_to_float = _either(Tensor.double, torch.sym_float)

# By class name, since PyTorch defines its own variants of sympy's functions.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": _fold(operator.add),
    "Mul": _fold(operator.mul),
    "Max": _fold(_either(torch.maximum, torch.sym_max)),
    "Min": _fold(_either(torch.minimum, torch.sym_min)),
    "Abs": abs,
    "Identity": lambda value: value,
    "ToFloat": _to_float,
    "OpaqueUnaryFn_sqrt": lambda value: value**0.5,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), operator.pow),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), lambda a, b: _to_float(a) / b),
    **dict.fromkeys(("FloorToInt", "floor"), _either(lambda x: x.floor().long(), math.floor)),
    **dict.fromkeys(("CeilToInt", "ceiling"), _either(lambda x: x.ceil().long(), math.ceil)),
    "TruncToInt": _either(Tensor.long, math.trunc),
    "RoundToInt": _either(lambda x: x.round().long(), round),
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "LessThan": operator.le,
    "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge,
    "StrictGreaterThan": operator.gt,
    "And": _fold(operator.and_),
    "Or": _fold(operator.or_),
    "Not": lambda value: value ^ True,
    "BooleanTrue": lambda: True,
    "BooleanFalse": lambda: False,
}


def evaluate(expr: Expr, values: Mapping[Expr, Any]) -> Any:
    """`values` gives each symbol an int, a SymInt or a tensor. Tensors broadcast."""
    if expr in values:
        return values[expr]
    if expr.is_Number:
        return int(expr) if expr.is_Integer else float(expr)
    if expr.is_Symbol:
        raise NoRuleError("has a size that depends on the data")
    function = _FUNCTIONS.get(type(expr).__name__)
    if function is None:
        raise NoRuleError(f"has a size that cannot be worked out for each row: {expr}")
    return function(*(evaluate(argument, values) for argument in expr.args))


def is_number(value: Any) -> bool:
    return isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool | int | float)


def expression(size: Any) -> Expr:
    """Of a number in a node's metadata, symbolic or not."""
    is_symbolic = isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool)
    return size.node.expr if is_symbolic else sympy.sympify(size)


def shape_of(example: Tensor) -> list[Expr]:
    return [expression(size) for size in example.shape]


def _clamps(expr: Expr) -> set[Expr]:
    return set(expr.atoms(Min, Max, sympy.Min, sympy.Max))


@dataclass(frozen=True)
class Symbols:
    """The symbols that stand for the labels of a graph's inputs: `b`, `l_x` and `m_x`."""

    by_label: Mapping[str, Expr]
    # What each length is a multiple of.
    steps: Mapping[str, int]
    # Whether the rows of one batch may differ in their lengths.
    is_mixed: bool
    _probes: dict[Expr, Probe] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, graph: fx.Graph, annotation: Annotation) -> "Symbols":
        """The annotation's inputs are the graph's last placeholders."""
        inputs = graph.find_nodes(op="placeholder")[-len(annotation.inputs) :]
        by_label: dict[str, Expr] = {}
        for node, shape in zip(inputs, annotation.shapes, strict=True):
            for axis, size in zip(shape, shape_of(node.meta["val"]), strict=True):
                if isinstance(axis, str):
                    by_label.setdefault(axis, size)
        steps = {label: ends.multiple_of or 1 for label, ends in annotation.lengths.items()}
        return cls(by_label, steps, is_mixed=annotation.batching.mixing is None)

    @property
    def batch(self) -> Expr:
        return self.by_label[BATCH]

    @functools.cached_property
    def lengths(self) -> dict[str, Expr]:
        """Those in which rows may differ."""
        labelled = self.by_label.items() if self.is_mixed else ()
        return {label: size for label, size in labelled if label in self.steps and size.is_Symbol}

    def is_ragged(self, expr: Expr) -> bool:
        """Whether rows of one batch may differ in it."""
        return not expr.free_symbols.isdisjoint(self.lengths.values())

    def varies(self, expr: Expr) -> bool:
        """Whether a row would see another value alone."""
        return self.is_ragged(expr) or self.batch in expr.free_symbols

    def same(self, left: Expr, right: Expr) -> bool:
        # Probes are long, and would take `max(t, 20)` for `t`.
        return self.probe(left) == self.probe(right) and _clamps(left) == _clamps(right)

    def probe(self, expr: Expr) -> Probe:
        """Equal sizes have equal probes, and a factor's probe divides its product's.

        sympy cannot be asked: it expands products, and leaves `(b * t) // b` as it is.
        """
        if expr not in self._probes:
            self._probes[expr] = tuple(
                evaluate(expr, self._point(expr, index)) for index in range(len(_PROBE_ROWS))
            )
        return self._probes[expr]

    def _point(self, expr: Expr, index: int) -> dict[Expr, int]:
        order = list(self.by_label.values())
        point, steps = {}, {self.by_label[label]: step for label, step in self.steps.items()}
        for symbol in expr.free_symbols:
            rank = order.index(symbol) if symbol in order else len(order)
            size = _PROBE_LENGTHS[(index + rank) % len(_PROBE_LENGTHS)] + 1009 * rank
            point[symbol] = size * steps.get(symbol, 1)
        return point | {self.batch: _PROBE_ROWS[index]}
