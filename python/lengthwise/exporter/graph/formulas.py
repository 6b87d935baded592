"""The length formulas of model.yaml: writing them from a graph's sizes, and evaluating them."""

import ast
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import sympy
from torch.utils._sympy.functions import FloorDiv

from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.graph.sizes import Expr

_OPERATORS: dict[type, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FLOORS = ("FloorDiv", "CleanDiv")


def evaluate(formula: str, sizes: Mapping[str, int]) -> int:
    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(label) if label in sizes:
                return sizes[label]
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(left), value(right))
            case ast.Call(ast.Name("min" | "max" as name), [left, right], []):
                return (min if name == "min" else max)(value(left), value(right))
        raise ValueError(ast.unparse(node))

    try:
        return value(ast.parse(str(formula), mode="eval").body)
    except (SyntaxError, ValueError, ZeroDivisionError):
        raise ExportError(
            f"cannot evaluate the formula '{formula}'. Use integers, + - * // %, brackets, min, "
            f"max and the labels {', '.join(sizes)}."
        ) from None


def write(size: Expr, labels: Mapping[Expr, str]) -> str | None:
    """The formula for `size`, whose symbols have `labels`, or None if formulas cannot say it."""
    try:
        # Python's own printer drops the brackets that are not needed.
        return ast.unparse(ast.parse(_text(_in_integers(size), labels), mode="eval"))
    except LookupError:
        return None


def _in_integers(expr: Expr) -> Expr:
    """Turns rounded floating-point arithmetic, as in interpolation, into floor division."""
    name, parts = type(expr).__name__, [_in_integers(part) for part in expr.args]
    if expr.is_Float:
        return sympy.Rational(float(expr)).limit_denominator(10_000)
    if name in ("ToFloat", "Identity"):
        return parts[0]
    if name in ("IntTrueDiv", "FloatTrueDiv"):
        return parts[0] / parts[1]
    if name in ("TruncToInt", "FloorToInt", "CeilToInt"):
        above, below = sympy.fraction(sympy.together(parts[0]))
        return FloorDiv(above + (below - 1 if name == "CeilToInt" else 0), below)
    return expr.func(*parts) if parts else expr


def _as_one_division(expr: Expr) -> tuple[Expr, int]:
    """(n, d) with `expr == n // d`. A stack of strided layers collapses into a single division."""
    constant, rest = expr.as_coeff_Add()
    if type(rest).__name__ not in _FLOORS or not (rest.args[1].is_Integer and rest.args[1] > 0):
        return expr, 1
    above, below = _as_one_division(rest.args[0])
    below *= int(rest.args[1])
    return above + constant * below, below


def _text(expr: Any, labels: Mapping[Expr, str]) -> str:
    above, below = _as_one_division(expr)
    if below > 1:
        return f"({_text(above, labels)}) // {below}"
    if expr.is_Integer:
        return str(expr)
    if expr.is_Symbol:
        return labels[expr]
    name = type(expr).__name__
    if name == "Add":
        terms = sorted(expr.args, key=lambda t: (t.could_extract_minus_sign(), t.is_Number))
        signed = [("-", -t) if t.could_extract_minus_sign() else ("+", t) for t in terms]
        text = " ".join(f"{sign} ({_text(term, labels)})" for sign, term in signed)
        return text[2:] if text.startswith("+") else f"0 {text}"
    if name == "Pow" and expr.exp.is_Integer and expr.exp > 0:
        return " * ".join([f"({_text(expr.base, labels)})"] * int(expr.exp))
    parts = [f"({_text(part, labels)})" for part in expr.args]
    if name in ("Min", "Max"):
        return functools.reduce(lambda left, right: f"{name.lower()}({left}, {right})", parts)
    signs = {"Mul": "*", "Mod": "%", "PythonMod": "%", **dict.fromkeys(_FLOORS, "//")}
    return f" {signs[name]} ".join(parts)
