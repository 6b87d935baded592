"""p99 latency against offered load as SVG, drawn here because a GPU host may have no matplotlib."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from xml.sax.saxutils import escape

from comparison.served.traffic import Point

_WIDTH, _HEIGHT = 860, 400
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 600, 40, 350
# Okabe and Ito's colours, which readers with colour blindness can tell apart.
_COLOURS = ("#0072b2", "#56b4e9", "#009e73", "#000000", "#999999", "#d55e00", "#e69f00", "#cc79a7")


@dataclass(frozen=True)
class _Axes:
    """Rates are linear from 0, and latencies logarithmic."""

    rates: Sequence[float]
    latencies: Sequence[float]

    def x(self, rate: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * rate / self.rates[-1], 1)

    def y(self, ms: float) -> float:
        least, most = self.latencies[0], self.latencies[-1]
        return round(_BOTTOM - (_BOTTOM - _TOP) * math.log(ms / least) / math.log(most / least), 1)


def draw(title: str, curves: Mapping[str, Sequence[Point]], limit_ms: float) -> str:
    """Leaves out the rates with no finite p99."""
    curves = {name: [p for p in points if p.p99_ms < math.inf] for name, points in curves.items()}
    curves = {name: points for name, points in curves.items() if points}
    points = [point for curve in curves.values() for point in curve]
    axes = _Axes(
        _rate_ticks(max((point.rate for point in points), default=1)),
        _latency_ticks([limit_ms, *(point.p99_ms for point in points)]),
    )
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        f'width="{_WIDTH}" font-family="sans-serif" font-size="13">',
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>',
        _text(_LEFT, 22, f"{title}: p99 latency in ms", "start"),
        *_frame(axes, limit_ms),
    ]
    for index, (name, curve) in enumerate(curves.items()):
        parts += _curve(axes, index, name, curve)
    return "\n".join([*parts, "</svg>\n"])


def _round_numbers(first_power: int) -> Iterator[float]:
    for power in range(first_power, first_power + 20):
        yield from (digit * 10.0**power for digit in (1, 2, 5))


def _rate_ticks(most: float) -> list[float]:
    step = next(step for step in _round_numbers(-2) if most / step <= 8)
    return [index * step for index in range(math.ceil(most / step) + 1)]


def _latency_ticks(values: Sequence[float]) -> list[float]:
    numbers = list(_round_numbers(math.floor(math.log10(min(values))) - 1))
    least = max(number for number in numbers if number <= min(values))
    most = min(number for number in numbers if number > max(values))
    return [number for number in numbers if least <= number <= most]


def _frame(axes: _Axes, limit_ms: float) -> Iterator[str]:
    for rate in axes.rates:
        yield f'<path d="M{axes.x(rate)} {_TOP}V{_BOTTOM}" stroke="#e5e5e5"/>'
        yield _text(axes.x(rate), _BOTTOM + 18, f"{rate:,g}", "middle")
    for ms in axes.latencies:
        yield f'<path d="M{_LEFT} {axes.y(ms)}H{_RIGHT}" stroke="#e5e5e5"/>'
        yield _text(_LEFT - 8, axes.y(ms) + 4, f"{ms:,g}", "end")
    yield f'<path d="M{_LEFT} {axes.y(limit_ms)}H{_RIGHT}" stroke="#444" stroke-dasharray="6 4"/>'
    yield _text(_LEFT + 4, axes.y(limit_ms) - 5, f"limit, {limit_ms:g} ms", "start")
    yield _text((_LEFT + _RIGHT) / 2, _HEIGHT - 10, "Offered requests/s", "middle")


def _curve(axes: _Axes, index: int, name: str, points: Sequence[Point]) -> Iterator[str]:
    colour, legend_y = _COLOURS[index % len(_COLOURS)], _TOP + 10 + 22 * index
    corners = [(axes.x(point.rate), axes.y(point.p99_ms)) for point in points]
    line = " ".join(f"{x},{y}" for x, y in corners)
    yield f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>'
    for x, y in corners:
        yield f'<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}"/>'
    yield f'<path d="M{_RIGHT + 16} {legend_y}h20" stroke="{colour}" stroke-width="3"/>'
    yield _text(_RIGHT + 42, legend_y + 4, name, "start")


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(text)}</text>'
