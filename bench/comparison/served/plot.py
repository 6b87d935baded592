"""p99 latency against offered load, as SVG."""

import itertools
import math
from collections.abc import Mapping, Sequence

from matplotlib import ticker
from matplotlib.figure import Figure

from comparison import plots
from comparison.served.traffic import Point


def draw(title: str, curves: Mapping[str, Sequence[Point]], limit_ms: float) -> str:
    """Leaves out the rates with no finite p99."""
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.axhline(limit_ms, color="#444444", linestyle="--", label=f"limit, {limit_ms:g} ms")
    colours = itertools.cycle(plots.COLOURS)
    for name, curve in curves.items():
        if points := [(point.rate, point.p99_ms) for point in curve if point.p99_ms < math.inf]:
            rates, latencies = zip(*points, strict=True)
            axes.plot(rates, latencies, marker="o", color=next(colours), label=name)

    axes.set_title(f"{title}: p99 latency in ms", loc="left")
    axes.set(xlabel="Offered requests/s", xlim=(0, None), yscale="log")
    axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_minor_locator(ticker.NullLocator())
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:,g}")
    axes.grid(color="#e5e5e5")
    figure.legend(loc="outside right upper", frameon=False)
    return plots.as_svg(figure)
