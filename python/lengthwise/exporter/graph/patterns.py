"""Finds a tree of calls that ends at a node. Its branches may meet again, at a name that recurs.

    silu = Call("aten::mul", "x", Call("aten::sigmoid", "x"))
    match(silu, node)  # {"x": the node that both read}, or None

Other readers of the tree's inner nodes do not hinder a match, since those nodes stay for them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch.fx import Node

from lengthwise.exporter.graph.calls import RESULT, arguments, op_of

Found = dict[str, Any]

_COMMUTING = ("aten::add", "aten::mul")
# A call that gives one of these another value is not the plain operation.
_PLAIN = {"alpha": 1, "rounding_mode": None}


class Call:
    """Each operand is a pattern for the next argument, and each keyword one for that argument.

    A pattern is a Call or Either, a name to bind, a list of patterns, a test, or a literal.
    """

    def __init__(self, op: str, *operands: Any, named: str = "", **keywords: Any) -> None:
        """`named` binds the call itself."""
        self._op, self._operands, self._name, self._keywords = op, operands, named, keywords

    def matches(self, node: Any, found: Found) -> Iterator[Found]:
        if op_of(node) != self._op:
            return
        given = arguments(node)
        if any(given.get(key, plain) != plain for key, plain in _PLAIN.items()):
            return
        patterns = [*self._operands, *self._keywords.values(), *filter(None, [self._name])]
        operands = list(given.values())[: len(self._operands)]
        others = [*map(given.get, self._keywords), *([node] if self._name else [])]
        for order in (operands, operands[::-1])[: 1 + (self._op in _COMMUTING)]:
            yield from _matches(patterns, [*order, *others], found)


class Either:
    def __init__(self, *patterns: Any) -> None:
        self._patterns = patterns

    def matches(self, value: Any, found: Found) -> Iterator[Found]:
        for pattern in self._patterns:
            yield from _matches(pattern, value, found)


def result(call: Any, index: int) -> Call:
    return Call(RESULT, call=call, index=index)


def about(number: float) -> Callable[[Any], bool]:
    """For a constant that people write with more digits or fewer, to float32's precision."""
    return lambda value: (
        isinstance(value, int | float) and math.isclose(value, number, rel_tol=1e-7)
    )


def match(pattern: Any, value: Any) -> Found | None:
    return next(_matches(pattern, value, {}), None)


def _matches(pattern: Any, value: Any, found: Found) -> Iterator[Found]:
    if isinstance(pattern, Call | Either):
        yield from pattern.matches(value, found)
    elif isinstance(pattern, str):
        if found.get(pattern, value) == value:
            yield {**found, pattern: value}
    elif isinstance(pattern, list):
        if isinstance(value, Sequence) and len(value) == len(pattern):
            yield from _match_each(pattern, value, found)
    elif pattern(value) if callable(pattern) else not isinstance(value, Node) and value == pattern:
        yield found


def _match_each(patterns: Sequence[Any], values: Sequence[Any], found: Found) -> Iterator[Found]:
    if not patterns:
        yield found
        return
    for more in _matches(patterns[0], values[0], found):
        yield from _match_each(patterns[1:], values[1:], more)
